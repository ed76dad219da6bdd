import cupy

source = """
extern "C" __global__ void triple(float *data, int size) {
    if (threadIdx.x < size) data[threadIdx.x] *= 3;
}
"""
data = cupy.arange(100, dtype=cupy.float32)
cupy.RawKernel(source, "triple")((1,), (128,), (data, cupy.int32(100)))
print(float((data + 1).sum()))
