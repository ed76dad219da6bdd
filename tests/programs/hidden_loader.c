/* A program with an OpenCL loader linked in: none of its calls goes through the dynamic linker. */
#include "check.h"
#include <CL/cl_icd.h>

#define VIA(object) (*(cl_icd_dispatch **)(object))

int main(int argc, char **argv) {
    void *(*extension)(const char *) = dlsym(dlopen(argv[1], RTLD_NOW), "clGetExtensionFunctionAddress");
    cl_platform_id platform;
    cl_device_id device;
    OK(((clIcdGetPlatformIDsKHR_fn)extension("clIcdGetPlatformIDsKHR"))(1, &platform, NULL));
    OK(VIA(platform)->clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &device, NULL));
    cl_context context = VIA(device)->clCreateContext(NULL, 1, &device, NULL, NULL, NULL);
    const char *source = "kernel void broken() { undeclared = 1; }";
    cl_program program = VIA(context)->clCreateProgramWithSource(context, 1, &source, NULL, NULL);
    printf("%d\n", VIA(program)->clBuildProgram(program, 0, NULL, NULL, NULL, NULL));

    /* The system's loader reaches the same table. */
    cl_int (*release)(cl_context) = dlsym(dlopen("libOpenCL.so.1", RTLD_NOW), "clReleaseContext");
    OK(release(context));
}
