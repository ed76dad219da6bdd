// Kernels of several lengths on idle and busy streams. With "cupti" it prints the duration of each, as CUPTI has it.
#include "../programs/check.h"
#include <algorithm>
#include <atomic>
#include <cupti.h>
#include <thread>
#include <vector>

template <int copy> __global__ void spin(long cycles) {
    for (long start = clock64(); clock64() - start < cycles;) {}
}

static std::vector<std::pair<uint32_t, uint64_t>> durations;
static void give_buffer(uint8_t **buffer, size_t *size, size_t *most) { *buffer = (uint8_t *)malloc(*size = 8 << 20), *most = 0; }
static void take_buffer(CUcontext, uint32_t, uint8_t *buffer, size_t, size_t used) {
    for (CUpti_Activity *record = NULL; cuptiActivityGetNextRecord(buffer, used, &record) == CUPTI_SUCCESS;) {
        auto kernel = (CUpti_ActivityKernel9 *)record;
        durations.push_back({+kernel->correlationId, kernel->end - kernel->start});
    }
}

int main(int argc, char **argv) {
    cudaStream_t stream, other;
    char *device, *pageable = (char *)calloc(64, 1 << 20);
    if (IS("cupti")) OK(cuptiActivityRegisterCallbacks(give_buffer, take_buffer) || cuptiActivityEnable(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL));
    OK(cudaStreamCreate(&stream) || cudaStreamCreateWithFlags(&other, cudaStreamNonBlocking) || cudaMalloc(&device, 64 << 20));
    if (IS("cupti") || IS("lengths")) {
        for (long cycles : {210000, 500000, 2000000, 20000000}) {
            for (int i = 0; i < 25; i++) spin<0><<<1, 1, 0, stream>>>(cycles), OK(cudaStreamSynchronize(stream)), usleep(i * 200);
            for (int i = 0; i < 25; i++) spin<1><<<1, 1>>>(cycles);
            OK(cudaDeviceSynchronize());
        }
        if (IS("cupti")) OK(cuptiActivityFlushAll(1));
        std::sort(durations.begin(), durations.end());
        for (auto duration : durations) printf("%lu\n", duration.second);
    }
    // Another thread launches and waits all through captures in the strictest mode.
    if (IS("graphs")) {
        std::atomic<bool> is_done(false);
        spin<0><<<1, 1>>>(0), spin<1><<<1, 1>>>(0), OK(cudaDeviceSynchronize());
        std::thread beside([&] { while (!is_done) spin<1><<<1, 1, 0, other>>>(100); });
        for (int round = 0; round < 200; round++) {
            cudaGraph_t graph;
            cudaGraphExec_t exec;
            size_t nodes;
            OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal) || cudaMemsetAsync(device, 0, 64, stream));
            for (int i = 0; i < 3; i++) spin<0><<<1, 1, 0, stream>>>(200000);
            OK(cudaStreamEndCapture(stream, &graph) || cudaGraphGetNodes(graph, NULL, &nodes) || cudaGraphInstantiate(&exec, graph, 0));
            CHECK(nodes == 4);
            OK(cudaGraphLaunch(exec, stream) || cudaStreamSynchronize(stream) || cudaGraphExecDestroy(exec) || cudaGraphDestroy(graph));
        }
        is_done = true, beside.join(), OK(cudaDeviceSynchronize());
    }
    for (int i = 0; IS("pageable") && i < 20; i++) {
        OK(cudaMemcpyAsync(device, pageable, 64 << 20, cudaMemcpyHostToDevice, stream)); // pageable
        spin<0><<<1, 1, 0, stream>>>(100);
        OK(cudaMemcpyAsync(pageable, device, 64 << 20, cudaMemcpyDeviceToHost, stream) || cudaStreamSynchronize(stream));
    }
    // No wait follows the last.
    for (int i = 0; IS("resets") && i < 3; i++) OK(cudaDeviceReset()), spin<0><<<1, 1>>>(100), usleep(100000);
}
