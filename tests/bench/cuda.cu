// cuda CASE THREADS COUNT: prints the nanoseconds that one call takes. $PEER turns CUPTI on, bare events, or the floor.
#include "floor.h"
#include "timer.h"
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
    } else if (!strcmp(peer, "activity") || !strcmp(peer, "kernels")) {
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
    const bool is_marked = !strcmp(peer, "events"), is_floor = !strcmp(peer, "floor"), is_activity = !strcmp(peer, "activity");
    const auto straight = (decltype(&cuLaunchKernel))untraced("cuLaunchKernel");
    const auto launch = [&](auto call) { return call(function, 1, 1, 1, 32, 1, 1, 0, NULL, arguments, NULL); };
    if (is_floor) floor_open();
    CUevent marks[batch][2];
    for (auto &pair : marks) OK(cuEventCreate(&pair[0], 0) || cuEventCreate(&pair[1], 0));
    double elapsed = 0;
    for (long done = -batch; done < count; done += batch) {
        if (IS("event")) TIME(batch, OK(cuEventCreate(&event, 0) || cuEventDestroy(event)))
        if (IS("pool")) TIME(batch, OK(cuMemAllocAsync(&pooled, 4096, NULL) || cuMemFreeAsync(pooled, NULL)))
        if (IS("query") && !is_floor) TIME(batch, OK(cuCtxGetCurrent(&context)))
        if (IS("query") && is_floor) TIME(batch, long began = floor_begin(1, 1); OK(cuCtxGetCurrent(&context)); floor_end(began, 1, NULL, NULL))
        // Processes differ by more than a tracer adds to a launch, so "paired" takes off a batch that no tracer sees.
        if (IS("paired")) {
            if (is_activity) OK(cuptiActivityDisable(CUPTI_ACTIVITY_KIND_DRIVER));
            elapsed = -elapsed;
            TIME(batch, OK(launch(straight)))
            elapsed = -elapsed;
            OK(cuCtxSynchronize());
            if (is_activity) OK(cuptiActivityEnable(CUPTI_ACTIVITY_KIND_DRIVER));
            if (!is_floor) TIME(batch, OK(launch(cuLaunchKernel)))
            if (is_floor) TIME(batch, auto kernel = floor_launch(function, arguments); long began = floor_begin(1, 1);
                                      OK(launch(straight)); floor_end(began, 1, kernel, arguments))
            OK(cuCtxSynchronize());
        }
        if (is_launch) TIME(batch, OK((is_marked && cuEventRecord(marks[i][0], NULL))
                                      || launch(cuLaunchKernel)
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
