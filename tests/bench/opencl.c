/* opencl CASE THREADS COUNT: prints the nanoseconds that one step takes on each thread. */
#include "../programs/opencl.h"
#include "timer.h"
#include <pthread.h>

static const char *source = "kernel void set(global uint *out, uint value) { *out = value; }";
static long count;
static char **argv;
static cl_program program;
static pthread_barrier_t barrier;

static __attribute__((noinline)) void allocate_below(volatile int frames) {
    if (frames) allocate_below(frames - 1);
    else OK(clReleaseMemObject(clCreateBuffer(context, 0, 4096, NULL, NULL)));
    frames = 0;
}

static void *work(void *result) {
    double elapsed = 0;
    cl_kernel kernel = clCreateKernel(program, "set", NULL);
    cl_command_queue queue = clCreateCommandQueue(context, device, 0, NULL);
    cl_mem out = clCreateBuffer(context, 0, 4, NULL, NULL);
    cl_uint value = 0;
    OK(clSetKernelArg(kernel, 0, sizeof out, &out) || clSetKernelArg(kernel, 1, sizeof value, &value));
    pthread_barrier_wait(&barrier);
    if (IS("argument")) TIME(count, value++; OK(clSetKernelArg(kernel, 1, sizeof value, &value)))
    if (IS("query")) TIME(count, OK(clGetKernelInfo(kernel, CL_KERNEL_NUM_ARGS, sizeof value, &value, NULL)))
    if (IS("kernel")) TIME(count, OK(clReleaseKernel(clCreateKernel(program, "set", NULL))))
    if (IS("buffer")) TIME(count, OK(clReleaseMemObject(clCreateBuffer(context, 0, 4096, NULL, NULL))))
    if (IS("event")) TIME(count, OK(clReleaseEvent(clCreateUserEvent(context, NULL))))
    if (IS("failure")) TIME(count, CHECK(clSetKernelArg(kernel, 1, 1, &value)))
    if (IS("deep")) TIME(count, allocate_below(50))
    if (IS("build")) TIME(count, OK(clReleaseProgram(build(source))))
    /* Of each hundred calls, one is a launch; and of each thousand, one a wait, one a copy and two for a buffer. */
    if (IS("mix")) TIME(count, value++; OK(i % 100 == 99 ? clEnqueueNDRangeKernel(queue, kernel, 1, NULL, (size_t[]){1}, NULL, 0, NULL, NULL)
                                  : i % 1000 == 1 ? clFinish(queue)
                                  : i % 1000 == 2 ? clEnqueueReadBuffer(queue, out, CL_TRUE, 0, 4, &error, 0, NULL, NULL)
                                  : i % 1000 == 3 ? (i++, clReleaseMemObject(clCreateBuffer(context, 0, 4096, NULL, NULL)))
                                  : i % 3 ? clSetKernelArg(kernel, 1, sizeof value, &value)
                                  : clGetKernelInfo(kernel, CL_KERNEL_NUM_ARGS, 4, &(cl_uint){0}, NULL)))
    /* "live-N" sets each of N buffers in turn, and "source-N" makes programs of N KiB that differ. */
    if (SIZED("live")) {
        long live = SIZED("live");
        cl_mem *all = malloc(live * sizeof *all);
        for (long i = 0; i < live; i++) all[i] = clCreateBuffer(context, 0, 64, NULL, NULL);
        TIME(count, OK(clSetKernelArg(kernel, 0, sizeof out, &all[i % live])))
    }
    if (SIZED("source")) {
        char *text = memset(calloc(SIZED("source") + 1, 1024), ' ', SIZED("source") * 1024);
        TIME(count, memcpy(text, &(long){0x2020202020202020 + i}, 8); OK(clReleaseProgram(clCreateProgramWithSource(context, 1, (const char **)&text, NULL, NULL))))
    }
    /* "touch-N" launches on a buffer of N KiB, and changes it each time. */
    if (SIZED("touch")) {
        size_t bytes = 1024 * SIZED("touch");
        void *host = memset(malloc(bytes), 1, bytes);
        out = clCreateBuffer(context, CL_MEM_COPY_HOST_PTR, bytes, host, NULL);
        kernel = clCreateKernel(build("kernel void add(global float *values) { *values += 1; }"), "add", NULL);
        OK(clSetKernelArg(kernel, 0, sizeof out, &out) || clEnqueueTask(queue, kernel, 0, NULL, NULL) || clFinish(queue));
        TIME(count, OK(clEnqueueNDRangeKernel(queue, kernel, 1, NULL, (size_t[]){1}, NULL, 0, NULL, NULL) || clFinish(queue)
                       || (getenv("READ") && clEnqueueReadBuffer(queue, out, CL_TRUE, 0, bytes, host, 0, NULL, NULL))))
    }
    /* Behind a closed gate, so that the device's threads do not compete for the cores. */
    for (long done = 0; IS("launch") && done < count; done += 500) {
        cl_event gate = clCreateUserEvent(context, NULL);
        OK(clEnqueueBarrierWithWaitList(queue, 1, &gate, NULL));
        TIME(500, OK(clEnqueueNDRangeKernel(queue, kernel, 1, NULL, (size_t[]){1}, NULL, 0, NULL, NULL)))
        OK(clSetUserEventStatus(gate, CL_COMPLETE) || clFinish(queue) || clReleaseEvent(gate));
    }
    *(double *)result = elapsed;
    return NULL;
}

int main(int argc, char **words) {
    int threads = atoi(words[2]);
    argv = words, count = atol(words[3]);
    /* With more threads than cores, waiting for one is not counted. */
    if (threads > 2) timer_clock = CLOCK_THREAD_CPUTIME_ID;
    open_device();
    program = build(source);
    pthread_t ids[threads];
    double elapsed[threads], total = 0;
    pthread_barrier_init(&barrier, NULL, threads);
    for (int i = 0; i < threads; i++) OK(pthread_create(&ids[i], NULL, work, &elapsed[i]));
    for (int i = 0; i < threads; i++) OK(pthread_join(ids[i], NULL)), total += elapsed[i];
    print_time(total / threads / count);
}
