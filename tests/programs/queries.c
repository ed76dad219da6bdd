/* Queries and launches on both sides of each limit of the short ways. */
#include "check.h"
#include <cuda.h>

int main(void) {
    CUmodule module;
    CUfunction kernel;
    CUcontext context;
    CUstream streams[2] = {0};
    CUdeviceptr data, freed;
    unsigned flags;
    int number;
    OK(cuModuleLoadData(&module, ".version 8.0\n.entry k(.param .u64 p, .param .u32 n) {}") || cuModuleGetFunction(&kernel, module, "k"));
    OK(cuMemAlloc(&freed, 64) || cuMemFree(freed) || cuMemAlloc(&data, 64) || cuStreamCreate(&streams[1], 0));
    for (int i = -1; i < 300; i += i < 5 ? 1 : 50) {
        cuDevicePrimaryCtxGetState(i, &flags, &number);
        OK(cuCtxGetCurrent(&context) || cuCtxGetDevice_v2(&number, i % 2 ? context : NULL) || cuDeviceGetAttribute(&number, 75, i));
        for (int j = 0; j < 3; j++) cuLaunchKernel(kernel, i != 4, 1, 1, 300 + i, 1, 1, 0, streams[i & 1], (void *[]){i == 3 ? &freed : &data, &i}, NULL);
        if (i % 2) OK(cuCtxCreate(&context, NULL, 0, 0));
    }
}
