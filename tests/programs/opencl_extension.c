/* Takes functions from each of OpenCL's lookups. */
#include "opencl.h"

int main(void) {
    open_device();
    cl_mem buffer = clCreateBuffer(context, 0, 64, NULL, NULL), size = clCreateBuffer(context, 0, 8, NULL, NULL);
    clSetContentSizeBufferPoCL_fn vendors = clGetExtensionFunctionAddressForPlatform(platform, "clSetContentSizeBufferPoCL");
    printf("%d\n", vendors(buffer, size));
    char name[64];
    clGetICDLoaderInfoOCLICD_fn loaders = clGetExtensionFunctionAddress("clGetICDLoaderInfoOCLICD");
    OK(loaders(CL_ICDL_NAME, sizeof name, name, NULL));
    CHECK(!clGetExtensionFunctionAddress("clNoSuchThing"));
    cl_int (*release)(cl_mem) = dlsym(dlopen("libOpenCL.so", RTLD_LAZY), "clReleaseMemObject");
    OK(release(buffer));
}
