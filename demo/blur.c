/* Blurs a row of numbers on whichever OpenCL device is best. Like much real code, it has a bug and
   checks for few errors. */
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <stdio.h>

static const char *source =
    "kernel void blur(global const float *in, global float *out, float weight) {\n"
    "    int i = get_global_id(0), last = get_global_size(0) - 1;\n"
    "    out[i] = mix(in[i], (in[max(i - 1, 0)] + in[min(i + 1, last)]) / 2, weight);\n"
    "}\n";

static cl_device_id best_device(void) {
    cl_platform_id platforms[8];
    cl_uint count = 0;
    cl_device_id device;
    clGetPlatformIDs(8, platforms, &count);
    for (int any = 0; any < 2; any++)
        for (cl_uint i = 0; i < count && i < 8; i++)
            if (!clGetDeviceIDs(platforms[i], any ? CL_DEVICE_TYPE_ALL : CL_DEVICE_TYPE_GPU, 1, &device, NULL)) return device;
    return NULL;
}

int main(void) {
    char name[256];
    cl_device_id device = best_device();
    if (clGetDeviceInfo(device, CL_DEVICE_NAME, sizeof name, name, NULL)) return puts("no OpenCL device"), 1;
    cl_context context = clCreateContext(NULL, 1, &device, NULL, NULL, NULL);
    cl_command_queue queue = clCreateCommandQueue(context, device, 0, NULL);
    cl_program program = clCreateProgramWithSource(context, 1, &source, NULL, NULL);
    clBuildProgram(program, 0, NULL, "-cl-mad-enable", NULL, NULL);
    cl_kernel kernel = clCreateKernel(program, "blur", NULL);

    float row[4] = {0, 8, 0, 0}, weight = 0.5f;
    size_t size = 4;
    cl_mem in = clCreateBuffer(context, CL_MEM_READ_ONLY | CL_MEM_COPY_HOST_PTR, sizeof row, row, NULL);
    cl_mem out = clCreateBuffer(context, CL_MEM_WRITE_ONLY, sizeof row, NULL, NULL);
    clSetKernelArg(kernel, 0, sizeof in, &in);
    clSetKernelArg(kernel, 1, sizeof out, &out);
    clSetKernelArg(kernel, 2, sizeof weight, &weight);
    clEnqueueNDRangeKernel(queue, kernel, 1, NULL, &size, NULL, 0, NULL, NULL);
    clEnqueueReadBuffer(queue, out, CL_TRUE, 0, sizeof row, row, 0, NULL, NULL);
    printf("blurred on %s: %g %g %g %g\n", name, row[0], row[1], row[2], row[3]);

    /* The bug: a double for a float. The launch goes ahead with the old weight. */
    double stronger = 1.0;
    clSetKernelArg(kernel, 2, sizeof stronger, &stronger);
    clEnqueueNDRangeKernel(queue, kernel, 1, NULL, &size, NULL, 0, NULL, NULL);
    clEnqueueReadBuffer(queue, out, CL_TRUE, 0, sizeof row, row, 0, NULL, NULL);
    printf("blurred more, or so it thinks: %g %g %g %g\n", row[0], row[1], row[2], row[3]);
}
