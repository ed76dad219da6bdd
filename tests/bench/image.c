/* image FILE THREADS COUNT: prints the nanoseconds that loading the fatbin in FILE takes. */
#include "../programs/check.h"
#include "timer.h"

int cuModuleLoadData(void **, const void *), cuModuleUnload(void *), cuInit(unsigned);

int main(int argc, char **argv) {
    size_t size;
    char *image = read_file(argv[1], &size);
    void *module;
    OK(cuInit(0));
#ifdef ON_GPU
    int cuDevicePrimaryCtxRetain(void **, int), cuCtxSetCurrent(void *);
    void *context;
    OK(cuDevicePrimaryCtxRetain(&context, 0) || cuCtxSetCurrent(context));
#endif
    double start = now_ns();
    for (long i = 0; i < atol(argv[3]); i++) OK(cuModuleLoadData(&module, image) || cuModuleUnload(module));
    printf("%f\n", (now_ns() - start) / atol(argv[3]));
}
