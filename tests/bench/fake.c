/* fake CASE THREADS COUNT: gputrace's own share of a CUDA call, on a driver that does nothing. */
#include "../programs/check.h"
#include "timer.h"
#include <cuda.h>

static long resident_kib(void) {
    size_t size;
    char *status = read_file("/proc/self/status", &size);
    long kib = atol(strstr(status, "VmRSS:") + 6);
    return free(status), kib;
}

int main(int argc, char **argv) {
    CUmodule module;
    CUfunction kernel;
    CUcontext context;
    CUdeviceptr data, scratch;
    CUevent event;
    int size = 32, device;
    float amount = 1;
    void *arguments[] = {&data, &size, &amount};
    OK(cuModuleLoadData(&module, ".version 8.0\n.entry add(.param .u64 data, .param .u32 size, .param .f32 amount) {}"));
    OK(cuModuleGetFunction(&kernel, module, "add") || cuMemAlloc(&data, 64) || cuMemFree(data) || cuMemAlloc(&data, 128));
    long count = atol(argv[3]), before = 0;
    double elapsed = 0;
    if (IS("query")) TIME(count, OK(cuCtxGetCurrent(&context)))
    if (IS("launch")) TIME(count, OK(cuLaunchKernel(kernel, 1, 1, 1, 32, 1, 1, 0, NULL, arguments, NULL)))
    /* "kernels-N" launches each of N kernels in turn, whose names are templates of 500 characters. */
    long many = SIZED("kernels") + SIZED("live");
    if (SIZED("kernels")) {
        CUfunction *all = malloc(many * sizeof *all);
        for (long i = 0; i < many; i++) {
            char name[600], *end = name + sprintf(name, "_Z6kernelILi%ldE", i);
            while (end < name + 500) end += sprintf(end, "N6vendor7LayoutsILi%dEEE", (int)(end - name));
            strcpy(end, "EvPfif");
            OK(cuModuleGetFunction(&all[i], module, name));
        }
        TIME(count, OK(cuLaunchKernel(all[i % many], 1, 1, 1, 32, 1, 1, 0, NULL, arguments, NULL)))
    }
    /* "live-N" launches on each of N allocations in turn. */
    if (SIZED("live")) {
        CUdeviceptr *all = malloc(many * sizeof *all);
        for (long i = 0; i < many; i++) OK(cuMemAlloc(&all[i], 4096));
        TIME(count, data = all[i * 7919 % many]; OK(cuLaunchKernel(kernel, 1, 1, 1, 32, 1, 1, 0, NULL, arguments, NULL)))
    }
    /* Twenty calls for each launch, as in training; and for each hundred launches a copy, a wait, a buffer and an event.
       It prints the KiB by which the process has grown since a twentieth of them. */
    for (long i = 0; IS("training") && i < count / 20; i++) {
        for (int j = 0; j < 19; j++) OK(cuCtxGetDevice(&device));
        OK(cuLaunchKernel(kernel, 1, 1, 1, 32, 1, 1, 0, NULL, arguments, NULL));
        if (i % 100) continue;
        OK(cuMemAlloc(&scratch, 64) || cuMemcpyHtoD(scratch, &size, 4) || cuStreamSynchronize(NULL) || cuMemFree(scratch));
        OK(cuEventCreate(&event, 0) || cuEventDestroy(event));
        if (!before && i >= count / 400) before = resident_kib();
    }
    print_time(IS("training") ? resident_kib() - before : elapsed / count);
}
