struct Span {
    float *data;
    int size;
};

namespace math {
template <class T> __global__ void scale(T *data, int size, T factor, bool negate, Span other) {
    data[threadIdx.x] *= (negate ? -factor : factor) + other.size + size;
}
template __global__ void scale<float>(float *, int, float, bool, Span);
}

extern "C" __global__ void plain(float *data, unsigned char small, double wide, long count) { *data = small + wide + count; }
__global__ void counted(unsigned count, const short *data) {}
