/* Before a launch returns, its handle comes to stand for a kernel with more parameters, as it could on another thread. */
#include "check.h"
#include <cuda.h>

extern void (*fake_in_launch)(void);
static CUmodule module;
static CUfunction kernel;

static void overtake(void) { OK(cuModuleGetFunction(&kernel, module, "wide")); }

int main(void) {
    int number = 7;
    void *arguments[] = {&number, (void *)16};
    CUlaunchConfig config = {1, 1, 1, 1, 1, 1};
    OK(cuModuleLoadData(&module, ".version 8.0\n.entry narrow(.param .u32 n) {}\n.entry wide(.param .u32 n, .param .u64 p) {}"));
    for (int i = 0; i < 6; i++) {
        if (i % 3 == 0) OK(cuModuleGetFunction(&kernel, module, "narrow") || setenv("SAME_HANDLE", "1", 1));
        fake_in_launch = i % 3 == 2 ? overtake : NULL;
        OK(i < 3 ? cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, NULL, arguments, NULL) : cuLaunchKernelEx(&config, kernel, arguments, NULL));
    }
    /* The same at a kernel's first launch, when nothing is known of it yet. */
    OK(cuModuleGetFunction(&kernel, module, "narrow") || cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, NULL, arguments, NULL));
}
