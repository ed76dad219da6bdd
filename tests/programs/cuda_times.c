/* Ends in ways that leave --time few chances to read. On the stand-in driver, a grid of 99 blocks never finishes. */
#include "check.h"
#include <cuda.h>
#include <unistd.h>

int main(int argc, char **argv) {
    CUcontext context;
    CUmodule module;
    CUfunction kernel;
    OK(cuCtxCreate(&context, NULL, 0, 0) || cuModuleLoadData(&module, ".version 8.0\n.entry k() {}") || cuModuleGetFunction(&kernel, module, "k"));
    for (int i = 0; i < 100; i++) OK(cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, NULL, NULL, NULL));
    if (IS("poll")) _exit(cuEventQuery(NULL));
    OK(cuLaunchKernel(kernel, 99, 1, 1, 1, 1, 1, 0, NULL, NULL, NULL));
    if (IS("destroy")) OK(cuCtxDestroy(context));
}
