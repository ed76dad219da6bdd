/* A whole OpenCL job, with a call for each way that OpenCL passes arguments. */
#include "opencl.h"

static void on_release(cl_mem memory, void *kernel) { OK(clReleaseKernel(kernel)); }

int main(void) {
    open_device();
    cl_queue_properties profiled[] = {CL_QUEUE_PROPERTIES, CL_QUEUE_PROFILING_ENABLE, 0};
    cl_command_queue queue = clCreateCommandQueueWithProperties(context, device, profiled, NULL);
    const char *parts[] = {"kernel void scale(global float *data, float factor) {\nNOT THIS",
                           "\tdata[get_global_id(0)] *= factor * SIGN; // \"in place\"\r\n}\n"};
    size_t lengths[] = {54, 0};
    OK(clReleaseProgram(clCreateProgramWithSource(context, 2, parts, lengths, NULL)));
    cl_program program = clCreateProgramWithSource(context, 2, parts, lengths, NULL);
    OK(clBuildProgram(program, 1, &device, "-DSIGN=-1", NULL, NULL));
    cl_kernel kernels[8];
    OK(clCreateKernelsInProgram(program, 8, kernels, NULL));
    cl_kernel kernel = kernels[0];

    float data[4] = {1, 2, 3, 4}, factor = 2.5f;
    cl_mem buffer = clCreateBuffer(context, CL_MEM_READ_WRITE | CL_MEM_COPY_HOST_PTR, sizeof data, data, &error);
    OK(clSetKernelArg(kernel, 0, sizeof buffer, &buffer));
    OK(clSetKernelArg(kernel, 1, sizeof factor, &factor));
    cl_event ran;
    OK(clEnqueueNDRangeKernel(queue, kernel, 1, NULL, (size_t[]){4}, (size_t[]){2}, 0, NULL, &ran));
    OK(clEnqueueReadBuffer(queue, buffer, CL_TRUE, 0, sizeof data, data, 1, &ran, NULL));
    printf("%g %g\n", data[0], data[3]);

    char answer[256];
    OK(clGetEventInfo(ran, CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof answer, answer, NULL));
    OK(clGetKernelInfo(kernel, CL_KERNEL_FUNCTION_NAME, sizeof answer, answer, NULL));
    OK(clGetContextInfo(context, CL_CONTEXT_DEVICES, sizeof answer, answer, NULL));
    OK(clGetContextInfo(context, CL_CONTEXT_PROPERTIES, sizeof answer, answer, NULL));
    OK(clGetMemObjectInfo(buffer, CL_MEM_FLAGS, sizeof answer, answer, NULL));
    OK(clGetPlatformInfo(platform, CL_PLATFORM_NUMERIC_VERSION, sizeof answer, answer, NULL));
    CHECK(clGetDeviceInfo(device, 0x7777, sizeof answer, answer, NULL) == CL_INVALID_VALUE);
    /* Lending the driver a place for the count must not make this legal. */
    CHECK(clGetDeviceIDs(platform, CL_DEVICE_TYPE_CPU, 0, NULL, NULL) == CL_INVALID_VALUE);
    CHECK(!clCreateBuffer(context, 0, 0, NULL, NULL));

    cl_image_desc size = {.image_type = CL_MEM_OBJECT_IMAGE2D, .image_width = 4, .image_height = 2};
    cl_mem image = clCreateImage(context, 0, &(cl_image_format){CL_RGBA, CL_FLOAT}, &size, NULL, &error);
    OK(clSetMemObjectDestructorCallback(image, on_release, kernel));
    OK(clReleaseMemObject(image));
    clSVMFree(context, clSVMAlloc(context, CL_MEM_READ_WRITE, 64, 0));
}
