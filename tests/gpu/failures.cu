/* failures SCENARIO [TYPE POSITION]: provokes one kind of CUDA failure. The tests find each line by its last word. */
#include "../programs/check.h"
#include <cassert>
#include <cuda.h>
#include <sys/wait.h>
#include <thread>
#include <vector>

__global__ void step(int *data, int number) { data[threadIdx.x] += number; }
__global__ void spin(volatile int *flag) { while (!*flag) {} }

__global__ void culprit(int *data, int type, size_t far) {
    if (type == 0) data[far] = 1;
    if (type == 1) *data = data[far];
    if (type == 2) *data = *(int *)((char *)data + far % 4 + 1);
    if (type == 3) assert(far < 10);
    if (type == 4) __trap();
}

__global__ void attend(float *data) {
    float kept[150];
#pragma unroll
    for (int i = 0; i < 150; i++) kept[i] = data[i * blockDim.x + threadIdx.x];
    __syncthreads();
#pragma unroll
    for (int i = 0; i < 150; i++) data[(149 - i) * blockDim.x + threadIdx.x] = kept[i] * kept[(i + 7) % 150];
}

static int *data;

/* With the culprit at `position`, if that is not negative. */
static void pipeline(cudaStream_t stream, int type, int position) {
    for (int i = 0; i < 200; i++) {
        if (i == position) culprit<<<1, 1, 0, stream>>>(data, type, 1ull << 40); // culprit
        step<<<1, 32, 0, stream>>>(data, i); // step
    }
}

static cudaGraphExec_t captured(cudaStream_t stream, int position) {
    cudaGraph_t graph;
    cudaGraphExec_t exec;
    OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    pipeline(stream, 0, position);
    std::thread([] { pipeline(cudaStreamPerThread, 0, -1); }).join();
    size_t nodes;
    OK(cudaStreamEndCapture(stream, &graph) || cudaGraphGetNodes(graph, NULL, &nodes) || cudaGraphInstantiate(&exec, graph));
    printf("%zu nodes\n", nodes);
    return exec;
}

int main(int argc, char **argv) {
    int host[2048];
    void *more;
    cudaStream_t streams[2];
    if (cudaMalloc(&data, 4096)) return 0; // data
    for (auto &stream : streams) OK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    OK(cudaMemset(data, 0, 4096));
    step<<<1, 1>>>(data, 0); // first
    if (cudaDeviceSynchronize()) return 0;

    if (IS("registers")) attend<<<1, 1024>>>((float *)data); // registers
    if (IS("block")) step<<<1, dim3(64, 32)>>>(data, 0); // block
    if (IS("shared")) step<<<1, 1, 100000>>>(data, 0); // shared
    if (IS("memory")) while (!cudaMalloc(&more, 16ull << 30)) {} // memory
    if (IS("range")) cudaMemcpy(data + 16, host, 4096, cudaMemcpyHostToDevice); // range
    if (IS("ordinal")) cudaSetDevice(5); // ordinal
    if (IS("thread")) std::thread([] { CUdeviceptr memory; cuMemAlloc(&memory, 4); }).join(); // thread
    if (IS("ptx")) cuModuleLoadData((CUmodule *)&more, ".version 99.0\n.target sm_80\n.address_size 64\n.visible .entry k() { ret; }"); // ptx
    if (IS("leak")) for (int i = 0; i < 2000; i++) OK(cudaEventCreate((cudaEvent_t *)&more) || cudaStreamSynchronize(0)); // leak
    if (IS("fork") && !fork()) cudaMalloc(&more, 4), cudaDeviceSynchronize(), exit(0); // fork
    wait(NULL);
    if (IS("capture")) {
        OK(cudaStreamBeginCapture(streams[0], cudaStreamCaptureModeGlobal)); // begin
        std::thread([&] { CHECK(cudaMalloc(&more, 4)); }).join(); // invalidate
        step<<<1, 1, 0, streams[0]>>>(data, 0);
        cudaStreamEndCapture(streams[0], (cudaGraph_t *)&more);
    }
    if (IS("hang") || IS("crash")) {
        std::thread([&] { sleep(3), IS("hang") ? _exit(0) : abort(); }).detach();
        spin<<<1, 1>>>(data + 1000); // spin
    }
    if (IS("fault")) pipeline(0, atoi(argv[2]), atoi(argv[3]));
    if (IS("streams")) pipeline(streams[0], 0, -1), pipeline(streams[1], 0, 100), pipeline(streams[0], 0, -1);
    if (IS("threads")) {
        std::vector<std::thread> threads;
        for (int i = 0; i < 4; i++) threads.emplace_back(pipeline, streams[0], 0, i == 2 ? 150 : -1);
        for (auto &thread : threads) thread.join();
    }
    if (IS("graph") || IS("healthy")) cudaGraphLaunch(captured(streams[0], IS("graph") ? 5 : -1), streams[0]); // graph
    int status = cudaDeviceSynchronize(); // wait
    for (int i = 0; i < 10; i++) cudaMemcpy(host, data, 4, cudaMemcpyDeviceToHost);
    printf("%d\n", status);
}
