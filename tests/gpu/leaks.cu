/* leaks ENDING: leaks through the CUDA runtime, and then exits, resets the device, or uses freed memory. */
#include "../programs/check.h"

__global__ void fill(int *out) { *out = 1; }

int main(int argc, char **argv) {
    int *used, *kept;
    OK(cudaMalloc(&used, 4096)); // made
    for (int step = 0; step < 50; step++) {
        cudaEvent_t event;
        cudaStream_t stream;
        OK(cudaMalloc(&kept, 1000)); // buffers
        OK(cudaEventCreate(&event)); // events
        OK(cudaStreamCreate(&stream)); // streams
        fill<<<1, 1, 0, stream>>>(used);
        OK(cudaStreamSynchronize(stream));
    }
    OK(cudaFree(used)); // released
    if (IS("stale")) fill<<<1, 1>>>(used); // stale
    if (IS("reset")) {
        OK(cudaDeviceReset() || cudaMalloc(&used, 4096));
        fill<<<1, 1>>>(used);
        OK(cudaDeviceSynchronize() || cudaFree(used));
    }
}
