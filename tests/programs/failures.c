/* failures SCENARIO: provokes one kind of OpenCL failure. The tests find each line by its last word. */
#include "opencl.h"
#include <pthread.h>
#include <sys/wait.h>

/* On a CPU the host must be in its wait by the time of the fault. */
static const char *source = "#ifdef __x86_64__\n#define PAUSE 1 << 29\n#else\n#define PAUSE 1\n#endif\n"
                            "kernel void blur(global float *out, float limit, local float *tile) { *out = limit; }\n"
                            "__attribute__((reqd_work_group_size(8, 1, 1))) kernel void fixed(global int *out) {}\n"
                            "kernel void spin(global volatile int *flag) { while (!*flag) {} }\n"
                            "kernel void stray(global int *out, ulong index) { for (int i = 0; i < PAUSE; i++) ((global volatile int *)out)[0] = i; out[index] = 1; }\n";
static cl_command_queue queue;
static cl_program program;
static cl_mem buffer;

static cl_int launch(cl_kernel kernel, size_t global, size_t local) {
    return clEnqueueNDRangeKernel(queue, kernel, 1, NULL, &global, local ? &local : NULL, 0, NULL, NULL); // launch
}

static cl_kernel kernel_on_buffer(const char *name) {
    cl_kernel kernel = clCreateKernel(program, name, NULL);
    OK(clSetKernelArg(kernel, 0, sizeof buffer, &buffer));
    return kernel;
}

static void hidden_build(void) {
    const char *broken = "kernel void k(global int *out) {\n    *out = missing;\n}";
    cl_program program = clCreateProgramWithSource(context, 1, &broken, NULL, NULL);
    clBuildProgram(program, 0, NULL, NULL, NULL, NULL); // build
    cl_kernel kernel = clCreateKernel(program, "k", NULL);
    for (int i = 0; i < 212; i++) clSetKernelArg(kernel, 0, sizeof buffer, &buffer);
}

static void *give_up(void *seconds) {
    sleep((long)seconds);
    _exit(0);
}

int main(int argc, char **argv) {
    char data[8192] = "";
    pthread_t timer;
    if (IS("platform")) return clGetPlatformIDs(1, &platform, NULL), clGetDeviceIDs(platform, 0, 1, &device, NULL), 0; // platform
    open_device();
    queue = clCreateCommandQueue(context, device, 0, NULL);
    program = build(source);
    buffer = clCreateBuffer(context, CL_MEM_COPY_HOST_PTR, 4096, data, NULL); // buffer
    cl_kernel blur = kernel_on_buffer("blur");
    if (IS("unset")) clSetKernelArg(blur, 1, 16, data); // set
    else OK(clSetKernelArg(blur, 1, 4, data));
    OK(clSetKernelArg(blur, 2, 64, NULL));

    if (IS("unset")) launch(blur, 1, 1);
    if (IS("divide")) launch(blur, 1000, 64);
    if (IS("large")) launch(blur, 1 << 16, 1 << 16);
    if (IS("required")) launch(kernel_on_buffer("fixed"), 16, 4);
    if (IS("repeat")) for (volatile int i = 0; i < 500; i++) launch(blur, 1000, 64);
    if (IS("retry")) for (size_t size = 1 << 16; launch(blur, size, size); size /= 2) {}
    if (IS("null")) launch(clCreateKernel(program, "blurr", NULL), 1, 1); // name
    if (IS("huge")) clCreateBuffer(context, 0, 1ull << 40, NULL, NULL); // huge
    if (IS("build")) hidden_build();
    if (IS("unbuilt")) clCreateKernel(clCreateProgramWithSource(context, 1, &source, NULL, NULL), "blur", NULL); // unbuilt
    if (IS("range")) clEnqueueReadBuffer(queue, buffer, CL_TRUE, 64, 4096, data, 0, NULL, NULL); // range
    if (IS("rect")) clEnqueueReadBufferRect(queue, buffer, CL_TRUE, (size_t[]){0, 1, 0}, (size_t[3]){0}, (size_t[]){64, 64, 1}, 0, 0, 0, 0, data, 0, NULL, NULL); // rect
    if (IS("overlap")) clEnqueueCopyBuffer(queue, buffer, buffer, 0, 100, 128, 0, NULL, NULL); // overlap
    if (IS("view")) clCreateSubBuffer(buffer, 0, CL_BUFFER_CREATE_TYPE_REGION, &(cl_buffer_region){4, 16}, NULL); // view
    if (IS("index")) clSetKernelArg(blur, 3, 4, data); // index
    if (IS("list")) clEnqueueMarkerWithWaitList(queue, 0, (cl_event *)data, NULL); // list
    if (IS("flags")) clCreateBuffer(context, CL_MEM_USE_HOST_PTR, 16, NULL, NULL); // flags
    if (IS("mixed")) clEnqueueReadBuffer(clCreateCommandQueue(clCreateContext(NULL, 1, &device, NULL, NULL, NULL), device, 0, NULL), buffer, CL_TRUE, 0, 4, data, 0, NULL, NULL); // mixed
    if (IS("nowhere")) clEnqueueReadBuffer(queue, buffer, CL_TRUE, 0, 4, NULL, 0, NULL, NULL); // nowhere
    if (IS("before")) clEnqueueReadBuffer(queue, buffer, CL_TRUE, -4, 8, data, 0, NULL, NULL); // before
    if (IS("gpu")) clCreateContext(NULL, 1, &(cl_device_id){0}, NULL, NULL, NULL); // gpu
    if (IS("foreign")) clEnqueueReadBuffer(queue, buffer, CL_TRUE, 0, 4, data, 1, (cl_event[]){clCreateUserEvent(clCreateContext(NULL, 1, &device, NULL, NULL, NULL), NULL)}, NULL); // foreign
    if (IS("link")) clBuildProgram(clCreateProgramWithSource(context, 1, (const char *[]){"void f(int); kernel void k() { f(1); }"}, NULL, NULL), 0, NULL, NULL, NULL, NULL); // link
    if (IS("either")) {
        cl_kernel first = clCreateKernel(program, "a", NULL);
        clCreateKernel(program, "b", NULL);
        clSetKernelArg(first, 0, 4, data);
    }
    if (IS("cancel")) {
        cl_event user = clCreateUserEvent(context, NULL), done;
        OK(clEnqueueTask(queue, blur, 1, &user, &done));
        OK(clSetUserEventStatus(user, -1)); // cancel
        return clWaitForEvents(1, &done), 0; // cancelled
    }
    if (IS("leak")) for (int i = 0; i < 2000; i++) OK(clEnqueueMarkerWithWaitList(queue, 0, NULL, &(cl_event){0})); // leak
    if (IS("allocate")) for (int i = 0; i < 3; i++) printf("%d ", clCreateBuffer(context, 0, 16, NULL, &error) ? 0 : error); // allocate
    if (IS("fault")) {
        cl_kernel stray = kernel_on_buffer("stray");
        OK(launch(kernel_on_buffer("fixed"), 8, 8) || clFinish(queue));
        OK(clSetKernelArg(stray, 1, 8, &(cl_ulong){1ull << 44}) || launch(blur, 1, 1) || launch(blur, 1, 1) || launch(stray, 1, 1));
        clFinish(queue); // fault
    }
    if (IS("gate") || IS("spin")) {
        cl_event gate = clCreateUserEvent(context, NULL); // gate
        OK(launch(blur, 1, 1) || clFinish(queue) || pthread_create(&timer, NULL, give_up, (void *)3));
        OK(IS("gate") ? clEnqueueBarrierWithWaitList(queue, 1, &gate, NULL) || launch(blur, 1, 1) : launch(kernel_on_buffer("spin"), 1, 1));
        clFinish(queue); // hang
    }
    if (IS("fork") && !fork()) alarm(1), launch(blur, 1, 1), _exit(0);
    wait(NULL);
    OK(clFinish(queue));
    puts("done");
}
