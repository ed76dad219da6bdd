/* pipeline SCENARIO: pointers in a struct, a planted NaN, a capture, and a stream that waits for the host. */
#include "../programs/check.h"
#include <cuda.h>

struct Halves { int count; float *in, *out; };

__global__ void shift(Halves halves) { halves.out[threadIdx.x] = halves.in[threadIdx.x] + halves.count; }
__global__ void relax(float *values, int *marks, float by) {
    values[threadIdx.x] = values[threadIdx.x] / 2 + (threadIdx.x < 40 ? 1 : sqrtf(by));
    marks[threadIdx.x] = -1;
}

int main(int argc, char **argv) {
    float *values, result[256];
    cudaStream_t stream;
    OK(cudaMalloc(&values, 4096) || cudaMemset(values, 0, 4096) || cudaStreamCreate(&stream));
    int *marks = (int *)values + 64;
    if (IS("struct")) shift<<<1, 64, 0, stream>>>({3, values + 1, values + 128});
    for (int i = 1; IS("relax") && i <= 100; i++) relax<<<1, 57, 0, stream>>>(values, marks, i == 53 ? -1 : 4); // launch
    if (IS("graph")) {
        cudaGraph_t graph;
        cudaGraphExec_t exec;
        OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
        relax<<<1, 57, 0, stream>>>(values, marks, 4);
        OK(cudaStreamEndCapture(stream, &graph) || cudaGraphInstantiate(&exec, graph) || cudaGraphLaunch(exec, stream));
    }
    if (IS("gate")) {
        volatile unsigned *flag;
        relax<<<1, 57, 0, stream>>>(values, marks, 4);
        OK(cudaMallocHost((void **)&flag, 4));
        *flag = 0;
        OK(cuStreamWaitValue32(stream, (CUdeviceptr)flag, 1, 0));
        for (int i = 0; i < 5; i++) relax<<<1, 57, 0, stream>>>(values, marks, 4);
        *flag = 1;
    }
    OK(cudaMemcpy(result, values, sizeof result, cudaMemcpyDeviceToHost));
    printf("%g %g\n", result[0], result[130]);
}
