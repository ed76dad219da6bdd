#include "../programs/check.h"

template <class T> __global__ void scale(T *data, int size, T factor) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < size) data[i] *= factor;
}

int main() {
    float host[1024], *data;
    for (int i = 0; i < 1024; i++) host[i] = i;
    OK(cudaMalloc(&data, sizeof host));
    OK(cudaMemcpy(data, host, sizeof host, cudaMemcpyHostToDevice));
    for (int i = 0; i < 3; i++) scale<<<4, 256>>>(data, 1024, 0.5f);
    OK(cudaMemcpy(host, data, sizeof host, cudaMemcpyDeviceToHost));
    CHECK(host[1000] == 125);
    printf("%g\n", host[1023]);
    OK(cudaFree(data));
}
