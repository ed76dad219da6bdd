/* Repeats one launch, word for word, while all that its words stand for changes. */
#include "check.h"
#include <cuda.h>

static CUfunction kernel;
static CUdeviceptr data;

static void launch(CUstream stream) {
    for (int i = 0; i < 3; i++) {
        void *arguments[] = {&data, &i};
        CUlaunchConfig config = {1, 1, 1, 32, 1, 1, 0, stream};
        OK(cuLaunchKernel(kernel, 1, 1, 1, 32, 1, 1, 0, stream, arguments, NULL) || cuLaunchKernelEx(&config, kernel, arguments, NULL));
    }
}

int main(void) {
    CUmodule module;
    CUcontext first, second;
    CUstream stream;
    OK(cuCtxCreate(&second, NULL, 0, 0) || cuCtxCreate(&first, NULL, 0, 0) || cuMemAlloc(&data, 64) || cuStreamCreate(&stream, 0));
    OK(cuModuleLoadData(&module, ".version 8.0\n.entry old(.param .u64 p, .param .u32 n) {}\n.entry new(.param .u64 p) {}"));
    OK(cuModuleGetFunction(&kernel, module, "old"));
    launch(NULL), launch(stream);
    setenv("SAME_HANDLE", "1", 1);
    OK(cuModuleGetFunction(&kernel, module, "new"));
    launch(NULL), launch(stream);
    OK(cuStreamSynchronize(stream) || cuStreamDestroy(stream));
    launch(stream);
    OK(cuStreamCreate(&stream, 0));
    launch(stream);
    /* Its arguments are listed in memory that gets a name. */
    void **listed = malloc(sizeof *listed);
    for (int i = 0; i < 4; i++) {
        *listed = &data;
        if (i == 2) OK(cuMemHostRegister(listed, sizeof *listed, 0));
        OK(cuLaunchCooperativeKernel(kernel, 1, 1, 1, 32, 1, 1, 0, NULL, listed));
    }
    OK(cuStreamSynchronize(NULL) || cuCtxSetCurrent(second));
    launch(NULL);
    OK(cuCtxSetCurrent(first) || cuStreamSynchronize(NULL) || cuMemFree(data));
    launch(NULL);
    setenv("REFUSE_FREE", "1", 1);
    CHECK(cuMemFree(0));
}
