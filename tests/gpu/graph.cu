// Captures three launches into a graph, and makes a cooperative launch.
#include "../programs/check.h"

extern "C" __global__ void add(float *data, float amount) { *data += amount; }
template <class T> __global__ void grow(T *data) { *data *= T(1.4142135f); }

int main() {
    float *data, result;
    cudaStream_t stream;
    cudaGraph_t graph;
    cudaGraphExec_t exec;
    OK(cudaMalloc(&data, 4) || cudaMemset(data, 0, 4) || cudaStreamCreate(&stream));
    OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    for (int i = 0; i < 2; i++) add<<<1, 1, 0, stream>>>(data, 2);
    grow<<<1, 1, 0, stream>>>(data);
    OK(cudaStreamEndCapture(stream, &graph) || cudaGraphInstantiate(&exec, graph) || cudaGraphLaunch(exec, stream));
    void *arguments[] = {&data};
    OK(cudaLaunchCooperativeKernel((void *)grow<float>, 1, 1, arguments, 0, stream));
    OK(cudaMemcpy(&result, data, 4, cudaMemcpyDeviceToHost));
    printf("%.0f\n", result);
}
