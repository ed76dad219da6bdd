/* opencl CASE THREADS COUNT: prints the nanoseconds that one call takes on each thread. */
#include "../programs/opencl.h"
#include "timer.h"
#include <pthread.h>

static long count;
static const char *scenario;
static cl_program program;
static pthread_barrier_t barrier;

static void *work(void *elapsed) {
    cl_kernel kernel = clCreateKernel(program, "set", NULL);
    cl_uint value = 0;
    int is_query = !strcmp(scenario, "query");
    OK(clSetKernelArg(kernel, 1, sizeof value, &value));
    pthread_barrier_wait(&barrier);
    double start = now_ns();
    for (long i = 0; i < count; i++, value++)
        OK(is_query ? clGetKernelInfo(kernel, CL_KERNEL_NUM_ARGS, sizeof value, &value, NULL)
                    : clSetKernelArg(kernel, 1, sizeof value, &value));
    *(double *)elapsed = now_ns() - start;
    return NULL;
}

int main(int argc, char **argv) {
    int threads = atoi(argv[2]);
    scenario = argv[1], count = atol(argv[3]);
    open_device();
    program = build("kernel void set(global uint *out, uint value) { *out = value; }");
    pthread_t ids[threads];
    double elapsed[threads], total = 0;
    pthread_barrier_init(&barrier, NULL, threads);
    for (int i = 0; i < threads; i++) OK(pthread_create(&ids[i], NULL, work, &elapsed[i]));
    for (int i = 0; i < threads; i++) OK(pthread_join(ids[i], NULL)), total += elapsed[i];
    printf("%f\n", total / threads / count);
}
