/* Gives the driver bad PTX by one of its routes, and prints the status. */
#include "../programs/check.h"
#include <cuda.h>

static char bad[] = ".version 8.0\n.target sm_80\n.address_size 64\n.visible .entry k() {\n    oops;\n}\n";

int main(int argc, char **argv) {
    CUcontext context;
    CUmodule module;
    CUlibrary library;
    CUkernel kernel;
    CUlinkState link;
    char log[1000] = "";
    void *values[] = {log, (void *)sizeof log}, *cubin;
    CUjit_option options[] = {CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
    OK(cuInit(0) || cuDevicePrimaryCtxRetain(&context, 0) || cuCtxSetCurrent(context));
    write_file("bad.ptx", bad, strlen(bad));
    int status = IS("data")           ? cuModuleLoadData(&module, bad)
                 : IS("file")         ? cuModuleLoad(&module, "bad.ptx")
                 : IS("own-log")      ? cuModuleLoadDataEx(&module, bad, 2, options, values)
                 : IS("library")      ? cuLibraryLoadData(&library, bad, NULL, NULL, 0, NULL, NULL, 0)
                 : IS("library-file") ? cuLibraryLoadFromFile(&library, "bad.ptx", NULL, NULL, 0, NULL, NULL, 0)
                                      : cuLinkCreate(2, options, values, &link);
    printf("%d ", status);
    if (!strncmp(argv[1], "library", 7) && !status) printf("%d ", cuLibraryGetKernel(&kernel, library, "k"));
    if (IS("link")) printf("%d ", cuLinkAddData(link, CU_JIT_INPUT_PTX, bad, sizeof bad, "bad", 0, NULL, NULL) || cuLinkComplete(link, &cubin, NULL));
    printf("%zu %s\n", (size_t)values[1], log);
}
