/* cuda_failures SCENARIO: the CUDA failures that the fake driver can stage. */
#include "check.h"
#include <cuda.h>
#include <pthread.h>

void fake_say(const char *text) __attribute__((weak));

static const char *ptx = ".version 7.0\n.target sm_75\n.address_size 64\n.visible .entry scale(.param .u64 in, .param .u64 out) { ret; }\n";

int main(int argc, char **argv) {
    CUcontext contexts[2];
    CUdeviceptr memory[2];
    CUmodule module;
    CUfunction scale;
    size_t size;
    if (IS("cancel")) pthread_cancel(pthread_self());
    if (cuInit(0)) cuMemGetInfo(&size, &size), pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, NULL), exit(0); // init
    for (int gpu = 0; gpu < 2; gpu++) {
        OK(cuDevicePrimaryCtxRetain(&contexts[gpu], gpu) || cuCtxSetCurrent(contexts[gpu]));
        OK(cuMemAlloc(&memory[gpu], 4096)); // allocate
    }
    if (IS("image")) return cuModuleLoadData(&module, read_file(argv[2], &size)), 0; // load
    if (IS("range")) cuMemsetD32(memory[0] + 96, 0, 1024); // range
    for (int i = 0; IS("exhaust") && !cuMemAlloc(memory, i < 150000 ? 256 : 1ull << 50); i++) cuLaunchKernel(NULL, 1, 1, 1, 1, 1, 1, 0, NULL, NULL, NULL);
    if (IS("runtime")) fake_say("Invalid device number 5"); // runtime
    if (IS("peers")) OK(cuCtxEnablePeerAccess(contexts[0], 0));
    if (IS("peers") || IS("other") || IS("cancel")) {
        OK(cuModuleLoadData(&module, ptx) || cuModuleGetFunction(&scale, module, "scale"));
        OK(cuLaunchKernel(scale, 1, 1, 1, 1, 1, 1, 0, NULL, (void *[]){&memory[1], &memory[0]}, NULL)); // launch
    }
    return pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, NULL);
}
