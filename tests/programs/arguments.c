/* Sets a kernel's arguments on both sides of each limit of the shortest way. */
#include "opencl.h"

int main(void) {
    open_device();
    cl_command_queue queue = clCreateCommandQueue(context, device, 0, NULL);
    cl_program program = build("kernel void k(global int *p, int a, long b, char c, local int *l, sampler_t s) {}");
    cl_kernel kernel = clCreateKernel(program, "k", NULL);
    cl_sampler sampler = clCreateSampler(context, 0, CL_ADDRESS_NONE, CL_FILTER_NEAREST, NULL);
    cl_mem *on_heap = malloc(sizeof *on_heap);
    for (long i = 1; i < 1L << 40; i *= 300) {
        cl_mem on_stack = *on_heap = clCreateBuffer(context, 0, 4, NULL, NULL);
        OK(clSetKernelArg(kernel, 0, 8, NULL) || clSetKernelArg(kernel, 0, 8, &on_stack) || clSetKernelArg(kernel, 0, 8, on_heap));
        OK(clSetKernelArg(kernel, 1, 4, &i) || clSetKernelArg(kernel, 2, 8, &i) || clSetKernelArg(kernel, 3, 1, &i));
        OK(clSetKernelArg(kernel, 4, 4, NULL) || clSetKernelArg(kernel, 5, 8, &sampler));
        OK(clEnqueueTask(queue, kernel, 0, NULL, NULL) || clFinish(queue) || clReleaseMemObject(on_stack));
        if (i == 300) CHECK(clSetKernelArg(kernel, 300, 4, &i) && clSetKernelArg(kernel, 2, 4, &i));
    }
}
