// cuda CASE THREADS COUNT: prints the nanoseconds that one call takes. $PEER turns CUPTI on, or bare events.
#include "../programs/check.h"
#include "timer.h"
#include <cuda.h>
#include <cupti.h>

__global__ void add(float *data, int size, float amount) {
    if (threadIdx.x < size) data[threadIdx.x] += amount;
}

static void on_call(void *, CUpti_CallbackDomain, CUpti_CallbackId, const void *) {}
static void give_buffer(uint8_t **buffer, size_t *size, size_t *most) { *buffer = (uint8_t *)malloc(*size = 8 << 20), *most = 0; }
static void take_buffer(CUcontext, uint32_t, uint8_t *buffer, size_t, size_t) { free(buffer); }

int main(int argc, char **argv) {
    const char *peer = getenv("PEER") ? getenv("PEER") : "";
    CUpti_SubscriberHandle subscriber;
    if (!strcmp(peer, "callback")) {
        OK(cuptiSubscribe(&subscriber, on_call, NULL));
        OK(cuptiEnableDomain(1, subscriber, CUPTI_CB_DOMAIN_DRIVER_API));
    } else if (*peer && strcmp(peer, "events")) {
        OK(cuptiActivityRegisterCallbacks(give_buffer, take_buffer));
        OK(cuptiActivityEnable(strcmp(peer, "kernels") ? CUPTI_ACTIVITY_KIND_DRIVER : CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL));
    }
    float *data, amount = 1, ms;
    int size = 32;
    CUfunction function;
    CUcontext context;
    CUevent event;
    CUdeviceptr pooled;
    // Once some memory has been freed, as in most programs, each launch's arguments are checked.
    OK(cudaMalloc(&data, 4 << 20) || cudaFree(data) || cudaMalloc(&data, size * sizeof *data));
    OK(cudaGetFuncBySymbol(&function, (void *)add));
    void *arguments[] = {&data, &size, &amount};

    // In batches, so that launches never wait for a full queue. The first is a warm-up.
    const long batch = 500, count = atol(argv[3]), is_launch = IS("launch") || IS("waited");
    const bool is_marked = !strcmp(peer, "events");
    CUevent marks[batch][2];
    for (auto &pair : marks) OK(cuEventCreate(&pair[0], 0) || cuEventCreate(&pair[1], 0));
    double elapsed = 0;
    for (long done = -batch; done < count; done += batch) {
        if (IS("event")) TIME(batch, OK(cuEventCreate(&event, 0) || cuEventDestroy(event)))
        if (IS("pool")) TIME(batch, OK(cuMemAllocAsync(&pooled, 4096, NULL) || cuMemFreeAsync(pooled, NULL)))
        if (IS("query")) TIME(batch, OK(cuCtxGetCurrent(&context)))
        if (is_launch) TIME(batch, OK((is_marked && cuEventRecord(marks[i][0], NULL))
                                      || cuLaunchKernel(function, 1, 1, 1, 32, 1, 1, 0, NULL, arguments, NULL)
                                      || (is_marked && cuEventRecord(marks[i][1], NULL))))
        // "waited" counts the wait too, where a tracer may read what has finished.
        if (IS("waited")) TIME(1, OK(cuCtxSynchronize()))
        if (IS("launch")) OK(cuCtxSynchronize());
        // Each launch's start and its duration.
        if (is_launch && is_marked && getenv("READ"))
            TIME(batch, OK(cuEventElapsedTime(&ms, marks[0][0], marks[i][0]) || cuEventElapsedTime(&ms, marks[i][0], marks[i][1])))
        if (done < 0) elapsed = sample_count = 0;
    }
    print_time(elapsed / count);
}
