/* churn SCENARIO PAIRS: makes and releases objects on two threads, and prints its memory in KiB after a tenth and after all. */
#include "opencl.h"
#include <cuda.h>
#include <pthread.h>

static char **argv;
static cl_program program;

static void *work(void *pairs) {
    cl_kernel kernel = program ? clCreateKernel(program, "k", NULL) : NULL;
    for (long done = 0; done < (long)pairs; done += 2) {
        if (IS("cuda")) {
            CUdeviceptr memory;
            CUstream stream;
            OK(cuMemAlloc(&memory, 64) || cuStreamCreate(&stream, 0) || cuMemFree(memory) || cuStreamDestroy(stream));
            continue;
        }
        cl_mem buffer = clCreateBuffer(context, 0, 64, NULL, NULL);
        OK(clSetKernelArg(kernel, 0, sizeof buffer, &buffer) || clReleaseMemObject(buffer));
        OK(done % 8 ? clReleaseKernel(clCreateKernel(program, "k", NULL)) : clReleaseEvent(clCreateUserEvent(context, NULL)));
    }
    return NULL;
}

static long resident_after(long pairs) {
    pthread_t other;
    long pages;
    OK(pthread_create(&other, NULL, work, (void *)(pairs / 2)));
    work((void *)(pairs / 2));
    OK(pthread_join(other, NULL));
    CHECK(fscanf(fopen("/proc/self/statm", "r"), "%*d %ld", &pages) == 1);
    return pages * 4;
}

int main(int argc, char **words) {
    argv = words;
    if (IS("opencl")) open_device(), program = build("kernel void k(global int *out) {}");
    long pairs = atol(argv[2]), early = resident_after(pairs / 10);
    printf("%ld %ld\n", early, resident_after(pairs - pairs / 10));
}
