/* Prints how many of 100,000 rounds of ordinary calls have allocated. */
#include "opencl.h"
#include <cuda.h>

static __thread int has_allocated;
void *__libc_malloc(size_t), *__libc_calloc(size_t, size_t), *__libc_realloc(void *, size_t);
void *malloc(size_t size) { return has_allocated = 1, __libc_malloc(size); }
void *calloc(size_t count, size_t size) { return has_allocated = 1, __libc_calloc(count, size); }
void *realloc(void *old, size_t size) { return has_allocated = 1, __libc_realloc(old, size); }

int main(int argc, char **argv) {
    open_device();
    cl_kernel kernel = clCreateKernel(build("kernel void k(int n) {}"), "k", NULL);
    CUmodule module;
    CUfunction function;
    CUcontext current;
    CUdeviceptr data;
    int rounds = 0, number;
    OK(cuModuleLoadData(&module, ".version 8.0\n.entry k(.param .u64 p, .param .u32 n) {}") || cuModuleGetFunction(&function, module, "k"));
    OK(cuMemAlloc(&data, 64) || cuMemFree(data) || cuMemAlloc(&data, 64));
    for (int i = 0; i < 100000; i++, rounds += has_allocated, has_allocated = 0) {
        OK(clSetKernelArg(kernel, 0, sizeof i, &i) || clGetKernelInfo(kernel, CL_KERNEL_NUM_ARGS, sizeof number, &number, NULL));
        OK(cuCtxGetCurrent(&current) || cuCtxGetDevice(&number));
        OK(cuLaunchKernel(function, 1, 1, 1, 32, 1, 1, 0, NULL, (void *[]){&data, &i}, NULL));
    }
    printf("%d\n", rounds);
}
