/* Compiles, perhaps links, keeps the result in a file, and loads that. On a GPU it also runs it. */
#include "check.h"
#include <cuda.h>
#include <nvJitLink.h>
#include <nvrtc.h>

static char image[1 << 16];

int main(int argc, char **argv) {
    const char *source = "#include \"lib/value.h\"\nextern \"C\" __global__ void answer(int *out, float unused) { *out = VALUE + EXTRA; }\n";
    const char *header = argc > 2 ? argv[2] : "#define VALUE 4242\n#ifndef EXTRA\n#define EXTRA 0\n#endif\n";
#ifdef ON_GPU
    CUcontext context;
    OK(cuInit(0) || cuDevicePrimaryCtxRetain(&context, 0) || cuCtxSetCurrent(context));
#endif
    nvrtcProgram program;
    size_t size;
    OK(nvrtcCreateProgram(&program, source, "answer.cu", 1, &header, (const char *[]){"lib/value.h"}));
    OK(nvrtcCompileProgram(program, 1, (const char *[]){"-arch=compute_80"}));
    OK(nvrtcGetPTXSize(program, &size) || nvrtcGetPTX(program, image) || nvrtcDestroyProgram(&program));
    if (IS("nvjitlink")) {
        nvJitLinkHandle link;
        OK(nvJitLinkCreate(&link, 1, (const char *[]){"-arch=sm_90"}));
        OK(nvJitLinkAddData(link, NVJITLINK_INPUT_PTX, image, size, "answer.ptx") || nvJitLinkComplete(link));
        OK(nvJitLinkGetLinkedCubinSize(link, &size) || nvJitLinkGetLinkedCubin(link, image) || nvJitLinkDestroy(&link));
    }
#ifdef ON_GPU
    if (IS("culink")) {
        CUlinkState link;
        void *cubin;
        write_file("answer.ptx", image, size - 1);
        OK(cuLinkCreate(0, NULL, NULL, &link) || cuLinkAddFile(link, CU_JIT_INPUT_PTX, "answer.ptx", 0, NULL, NULL));
        OK(cuLinkComplete(link, &cubin, &size));
        memcpy(image, cubin, size);
        OK(cuLinkDestroy(link));
    }
#endif
    write_file("cache", image, size);

    CUmodule module;
    CUfunction function;
    CUdeviceptr out = 0x7100000000;
    OK(cuModuleLoadData(&module, image) || cuModuleGetFunction(&function, module, "answer"));
#ifdef ON_GPU
    OK(cuMemAlloc(&out, 4));
#endif
    OK(cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, NULL, (void *[]){&out, &(float){1.5f}}, NULL));
#ifdef ON_GPU
    int answer;
    OK(cuMemcpyDtoH(&answer, out, 4));
    printf("%d\n", answer);
#endif
}
