/* Leaks buffers, events and modules in both APIs. The tests find each line by its last word. */
#include "opencl.h"
#include <cuda.h>

static inline __attribute__((always_inline)) cl_mem allocate(size_t size) {
    return clCreateBuffer(context, 0, size, NULL, NULL); // buffers
}

int main(void) {
    open_device();
    cl_command_queue queue = clCreateCommandQueue(context, device, 0, NULL);
    for (int i = 0; i < 16; i++) CHECK(clCreateBuffer(context, 0, 1 << 20, NULL, NULL)); // pool
    for (int step = 0; step < 50; step++) {
        cl_event event;
        CUmodule module;
        cl_mem used = clCreateBuffer(context, 0, 64, NULL, NULL);
        CHECK(allocate(1000)); // caller
        OK(clEnqueueWriteBuffer(queue, used, CL_TRUE, 0, 4, &step, 0, NULL, &event)); // events
        OK(cuModuleLoadData(&module, "image")); // modules
        OK(clReleaseMemObject(used));
    }
    OK(clReleaseCommandQueue(queue) || clReleaseContext(context));
}
