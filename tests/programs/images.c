/* Loads the image in a file, in one of several ways. */
#include "check.h"
#include <cuda.h>
#include <sys/mman.h>

static struct { int magic, version; const void *image, *unused; } wrapper = {0x466243b1, 1};

int main(int argc, char **argv) {
    size_t size = 0;
    char *image = read_file(argv[2], &size);
    CUmodule module;
    if (IS("memory")) {
        printf("%d\n", cuModuleLoadData(&module, image));
    } else if (IS("file")) {
        CUlibrary library;
        OK(cuLibraryLoadFromFile(&library, argv[2], NULL, NULL, 0, NULL, NULL, 0));
    } else if (IS("library")) {
        wrapper.image = dlsym(dlopen(argv[2], RTLD_NOW), "image");
        for (int i = 0; i < 2; i++) OK(cuModuleLoadFatBinary(&module, &wrapper));
    } else if (IS("own-log")) {
        char log[100] = "";
        void *values[] = {log, (void *)sizeof log, (void *)32};
        CUjit_option options[] = {CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES, CU_JIT_MAX_REGISTERS};
        int status = cuModuleLoadDataEx(&module, image, 3, options, values);
        printf("%d %s %zu\n", status, log, (size_t)values[1]);
    } else if (IS("damaged")) {
        /* Cut short against a guard page, and with each byte of the headers changed. */
        char *pages = mmap(NULL, (1 << 20) + 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), *guard = pages + (1 << 20);
        mprotect(guard, 4096, PROT_NONE);
        for (size_t kept = 0; kept < size; kept += 97) OK(cuModuleLoadFatBinary(&module, memcpy(guard - kept, image, kept)));
        for (size_t i = 0; i < 400; i++) {
            char *copy = memcpy(guard - size, image, size);
            copy[i < 200 ? i : size - 1 - (i - 200) * 7] ^= 0xff;
            OK(cuModuleLoadFatBinary(&module, copy));
        }
        OK(cuModuleLoadFatBinary(&module, NULL));
    } else {
        CUfunction scale, plain, counted;
        OK(cuModuleLoadData(&module, image));
        OK(cuModuleGetFunction(&scale, module, "_ZN4math5scaleIfEEvPT_iS1_b4Span"));
        OK(cuModuleGetFunction(&plain, module, "plain"));
        OK(cuModuleGetFunction(&counted, module, "_Z7countedjPKs"));
        struct { long data; unsigned char small; double wide; long count; } packed = {0x7100000000, 200, -0.25, 12};
        void *arguments[] = {&packed.data, &(int){-3}, &(float){0.5f}, &(char){1}, (long[]){0x7200000000, 9}};
        OK(cuLaunchKernel(scale, 4, 1, 1, 256, 1, 1, 0, NULL, arguments, NULL));
        void *extra[] = {CU_LAUNCH_PARAM_BUFFER_POINTER, &packed, CU_LAUNCH_PARAM_BUFFER_SIZE, &(size_t){sizeof packed}, CU_LAUNCH_PARAM_END};
        OK(cuLaunchKernel(plain, 1, 2, 3, 4, 5, 6, 64, NULL, NULL, extra));
        OK(cuLaunchCooperativeKernel(counted, 1, 1, 1, 1, 1, 1, 0, NULL, (void *[]){&(int){-1}, &(long){0}}));
        CUgraphExec exec;
        OK(cuGraphInstantiate(&exec, NULL, 0) || cuGraphLaunch(exec, NULL));
        /* Another kernel at the same address, with no arguments. */
        OK(cuModuleUnload(module) || cuModuleEnumerateFunctions(&counted, 1, NULL));
        OK(cuLaunchKernel(counted, 1, 1, 1, 1, 1, 1, 0, NULL, (void **)8, NULL));
    }
}
