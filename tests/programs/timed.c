/* Work whose counts, bytes and times are known. The first argument picks a scenario. */
#include "gputrace.h"
#include "opencl.h"
#include <signal.h>

static const char *source = "kernel void spin(global uint *out, uint steps) { uint x = *out; while (steps--) x = x * x + steps; *out = x; }\n"
                            "kernel void tap(global uint *out) { *out += 1; }";
static cl_command_queue queue;
static cl_kernel spin, tap;
static cl_mem buffer;
static char host[1 << 20];

static void launch(cl_kernel kernel, cl_uint steps, cl_event *event) {
    if (kernel == spin) OK(clSetKernelArg(spin, 1, sizeof steps, &steps));
    OK(clEnqueueNDRangeKernel(queue, kernel, 1, NULL, (size_t[]){1}, NULL, 0, NULL, event));
}

static void known(void) {
    size_t origin[3] = {0};
    cl_mem other = clCreateBuffer(context, 0, 3 << 20, NULL, NULL);
    cl_image_desc shape = {CL_MEM_OBJECT_IMAGE2D, 64, 32};
    cl_mem image = clCreateImage(context, 0, &(cl_image_format){CL_RGBA, CL_FLOAT}, &shape, NULL, &error);
    for (int step = 0; step < 10; step++) {
        gputrace_range_begin("step");
        OK(clEnqueueWriteBuffer(queue, buffer, CL_FALSE, 0, sizeof host, host, 0, NULL, NULL));
        for (int i = 0; i < 7; i++) launch(tap, 0, NULL);
        launch(spin, 1000000, NULL);
        OK(clFinish(queue)); // finish
        OK(clEnqueueReadBuffer(queue, buffer, CL_TRUE, 0, 1000, host, 0, NULL, NULL)); // read
        gputrace_range_end();
    }
    OK(clEnqueueCopyBufferRect(queue, buffer, other, origin, origin, (size_t[]){16, 8, 2}, 0, 0, 0, 0, 0, NULL, NULL));
    OK(clEnqueueFillBuffer(queue, other, "abcd", 4, 0, 4096, 0, NULL, NULL));
    OK(clEnqueueReadImage(queue, image, CL_TRUE, origin, (size_t[]){10, 3, 1}, 0, 0, host, 0, NULL, NULL));
    /* It fails, and so copies nothing. */
    for (int i = 0; i < 3; i++) CHECK(clEnqueueReadBuffer(queue, buffer, CL_TRUE, 1, sizeof host, host, 0, NULL, NULL)); // beyond
    OK(clReleaseMemObject(other) || clReleaseMemObject(image));
}

/* Prints each kernel's duration, as its own event has it. */
static void profiled(void) {
    queue = clCreateCommandQueue(context, device, CL_QUEUE_PROFILING_ENABLE | CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE, NULL);
    for (int i = 1; i <= 8; i++) {
        cl_event event;
        cl_ulong start, end;
        launch(spin, 300000 * i, &event);
        OK(clWaitForEvents(1, &event) || clGetEventProfilingInfo(event, CL_PROFILING_COMMAND_START, 8, &start, NULL));
        OK(clGetEventProfilingInfo(event, CL_PROFILING_COMMAND_END, 8, &end, NULL) || clReleaseEvent(event));
        printf("%lu\n", end - start);
    }
}

/* Prints all by which it could tell that its queues keep times. A wait behind the gate would never end. */
static void curious(void) {
    cl_queue_properties lists[][3] = {{0}, {CL_QUEUE_PROPERTIES, 1, 0}, {CL_QUEUE_PROPERTIES, 2, 0}, {0x7777, 1, 0}};
    for (int i = -2; i < 4; i++) {
        queue = i == -2 ? clCreateCommandQueue(context, device, 0, &error) : clCreateCommandQueueWithProperties(context, device, i < 0 ? NULL : lists[i], &error);
        printf("\nqueue %d:", error);
        if (error) continue;
        cl_ulong answer[8] = {0};
        size_t size = 9;
        cl_event gate = clCreateUserEvent(context, NULL), event;
        OK(clEnqueueBarrierWithWaitList(queue, 1, &gate, NULL));
        for (int j = 0; j < 100; j++) launch(tap, 0, NULL);
        launch(tap, 0, &event);
        OK(clGetEventInfo(event, CL_EVENT_REFERENCE_COUNT, 8, answer, &size));
        printf(" %lu references in %zu,", *answer, size);
        OK(clSetUserEventStatus(gate, CL_COMPLETE) || clFinish(queue));
        printf(" times %d,", clGetEventProfilingInfo(event, CL_PROFILING_COMMAND_END, 8, answer, NULL));
        for (cl_uint *key = (cl_uint[]){CL_QUEUE_PROPERTIES, CL_QUEUE_PROPERTIES_ARRAY, 0}; *key; key++) {
            memset(answer, 0, sizeof answer);
            error = clGetCommandQueueInfo(queue, *key, sizeof answer, answer, &size);
            printf(" %d %zu %lx %lx, short %d;", error, size, answer[0], answer[1], clGetCommandQueueInfo(queue, *key, 1, answer, NULL));
        }
        OK(clReleaseEvent(event) || clReleaseEvent(gate) || clReleaseCommandQueue(queue));
    }
}

static void set(cl_context unused, void *flag) { *(volatile int *)flag = 1; }

/* One command is stuck in a queue that runs others out of order. Then all is released before it ends. */
static void stuck(void) {
    volatile int is_destroyed = 0;
    cl_context own = clCreateContext(NULL, 1, &device, NULL, NULL, NULL);
    cl_mem first = clCreateBuffer(own, 0, 4, NULL, NULL), second = clCreateBuffer(own, 0, 4, NULL, NULL);
    cl_event gate = clCreateUserEvent(own, NULL), done;
    queue = clCreateCommandQueue(own, device, CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE, NULL);
    OK(clSetContextDestructorCallback(own, set, (void *)&is_destroyed) || clEnqueueWriteBuffer(queue, first, CL_FALSE, 0, 4, host, 1, &gate, NULL));
    alarm(60);
    for (int i = 0; i < 70000; i++) OK(clEnqueueWriteBuffer(queue, second, CL_FALSE, 0, 4, host, 0, NULL, &done) || clWaitForEvents(1, &done) || clReleaseEvent(done));
    OK(clReleaseMemObject(first) || clReleaseMemObject(second) || clReleaseContext(own) || clReleaseCommandQueue(queue));
    OK(clSetUserEventStatus(gate, CL_COMPLETE) || clReleaseEvent(gate));
    while (!is_destroyed) usleep(1000);
}

/* One rank does what the second argument says at its fifth step. The others go on, and then wait for ever or not. */
static void job(int is_culprit, const char *fate) {
    for (int step = 0; step < 10; step++) {
        if (!is_culprit && step == 0 && !strcmp(fate, "kill")) clSetKernelArg(spin, 9, 1, "");
        if (is_culprit && step == 4) {
            if (!strcmp(fate, "kill")) sleep(1), raise(SIGKILL);
            cl_event gate = clCreateUserEvent(context, NULL);
            if (!strcmp(fate, "fail")) exit(clSetKernelArg(spin, 1, 1, "") ? 3 : 0); // planted
            if (!strcmp(fate, "crash")) *(volatile int *)atol("8") = 0;
            for (size_t size = 1L << 40; !strcmp(fate, "retry"); size = 1)
                if (clCreateBuffer(context, 0, size, NULL, NULL)) raise(SIGKILL);
            if (!strcmp(fate, "hang")) OK(clEnqueueBarrierWithWaitList(queue, 1, &gate, NULL));
        }
        launch(spin, 1000, NULL);
        OK(clFinish(queue)); // step
    }
    if (strcmp(fate, "none")) pause();
}

int main(int argc, char **argv) {
    open_device();
    cl_program program = build(source);
    queue = clCreateCommandQueue(context, device, 0, NULL);
    buffer = clCreateBuffer(context, 0, sizeof host, NULL, NULL);
    spin = clCreateKernel(program, "spin", NULL), tap = clCreateKernel(program, "tap", NULL);
    OK(clSetKernelArg(spin, 0, sizeof buffer, &buffer) || clSetKernelArg(tap, 0, sizeof buffer, &buffer));
    if (IS("known")) strcpy(host + 64, argv[argc - 1]), known();
    if (IS("profiled")) profiled();
    if (IS("curious")) curious();
    if (IS("stuck")) stuck();
    if (IS("rebuilds")) for (int i = 0; i < 30; i++) OK(clReleaseProgram(build(source)));
    if (IS("many")) for (long i = atol(argv[2]); i > 0; i--) clSetKernelArg(spin, 1, 4, &i);
    if (IS("job")) job(atoi(getenv("RANK") ?: getenv("OMPI_COMM_WORLD_RANK")) == atoi(argv[3]), argv[2]);
    /* Only the exit finds this one finished. */
    if (IS("unwaited")) launch(tap, 0, NULL), OK(clFlush(queue)), sleep(1);
}
