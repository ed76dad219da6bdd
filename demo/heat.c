/* Spreads heat along a rod. Its argument picks a bug: crash, hang, leak, nan or slow. */
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <stdio.h>
#include <string.h>

static const char *source =
    "kernel void spread(global const float *in, global float *out, float rate) {\n"
    "    int i = get_global_id(0), last = get_global_size(0) - 1;\n"
    "    out[i] = in[i] + sqrt(rate) * (in[max(i - 1, 0)] + in[min(i + 1, last)] - 2 * in[i]);\n"
    "}\n";

static cl_kernel build(cl_context context) {
    cl_program program = clCreateProgramWithSource(context, 1, &source, NULL, NULL);
    clBuildProgram(program, 0, NULL, NULL, NULL, NULL);
    cl_kernel kernel = clCreateKernel(program, "spread", NULL);
    clReleaseProgram(program);
    return kernel;
}

int main(int argc, char **argv) {
    const char *bug = argc > 1 ? argv[1] : "";
    cl_platform_id platform;
    cl_device_id device;
    if (clGetPlatformIDs(1, &platform, NULL) || clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &device, NULL)) return 1;
    cl_context context = clCreateContext(NULL, 1, &device, NULL, NULL, NULL);
    cl_command_queue queue = clCreateCommandQueue(context, device, 0, NULL);
    cl_kernel kernel = build(context);
    float rod[1024] = {100};
    size_t size = 1024;
    cl_mem in = clCreateBuffer(context, CL_MEM_COPY_HOST_PTR, sizeof rod, rod, NULL);

    for (int step = 1; step <= 200; step++) {
        if (!strcmp(bug, "slow") && step % 10 == 0) clReleaseKernel(kernel), kernel = build(context);
        cl_mem out = clCreateBuffer(context, 0, sizeof rod, NULL, NULL);
        float rate = !strcmp(bug, "nan") && step == 53 ? -0.01f : 0.01f;
        cl_event ready = !strcmp(bug, "hang") && step == 53 ? clCreateUserEvent(context, NULL) : NULL;
        clSetKernelArg(kernel, 0, sizeof in, &in);
        clSetKernelArg(kernel, 1, sizeof out, &out);
        clSetKernelArg(kernel, 2, sizeof rate, &rate);
        clEnqueueNDRangeKernel(queue, kernel, 1, NULL, &size, NULL, ready != NULL, ready ? &ready : NULL, NULL);
        float *host = !strcmp(bug, "crash") && step == 53 ? (float *)sizeof rod : rod;
        clEnqueueReadBuffer(queue, out, CL_TRUE, 0, sizeof rod, host, 0, NULL, NULL);
        if (strcmp(bug, "leak")) clReleaseMemObject(in);
        in = out;
    }
    printf("the hot end is at %.1f\n", rod[0]);
    clReleaseMemObject(in), clReleaseKernel(kernel), clReleaseCommandQueue(queue), clReleaseContext(context);
}
