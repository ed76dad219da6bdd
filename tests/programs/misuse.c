/* misuse SCENARIO: does one thing wrong to an OpenCL object, or one thing that only looks wrong. */
#include "opencl.h"

static volatile int called;
static void on_complete(cl_event event, cl_int status, void *data) {
    OK(clGetEventInfo(event, CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof status, &status, NULL));
    called = 1;
}

int main(int argc, char **argv) {
    open_device();
    cl_command_queue queue = clCreateCommandQueue(context, device, 0, NULL);
    cl_program program = build("kernel void fill(global int *out) { *out = 1; }");
    cl_kernel kernel = clCreateKernel(program, "fill", NULL);
    cl_mem buffer = clCreateBuffer(context, 0, 4096, NULL, NULL), view = NULL; // made
    cl_event event, gate = clCreateUserEvent(context, NULL); // user
    char *shared = clSVMAlloc(context, 0, 1024, 0); // shared
    int value;
    OK(IS("shared") ? clSetKernelArgSVMPointer(kernel, 0, shared + 256) : clSetKernelArg(kernel, 0, sizeof buffer, &buffer));
    OK(clEnqueueTask(queue, kernel, 0, NULL, NULL) || clFinish(queue));
    /* PoCL's threads let go of a command's buffers a moment after it is complete. */
    for (cl_uint count = 2; count > 1;) OK(clGetMemObjectInfo(buffer, CL_MEM_REFERENCE_COUNT, sizeof count, &count, NULL));

    if (IS("healthy")) {
        view = clCreateSubBuffer(buffer, 0, CL_BUFFER_CREATE_TYPE_REGION, &(cl_buffer_region){0, 128}, NULL);
        OK(clEnqueueMarkerWithWaitList(queue, 1, &gate, &event) || clSetEventCallback(event, CL_COMPLETE, on_complete, NULL));
        OK(clReleaseEvent(event) || clRetainMemObject(buffer) || clReleaseMemObject(buffer) || clReleaseProgram(program));
    }
    OK(clReleaseMemObject(buffer)); // released
    OK(clSetUserEventStatus(gate, CL_COMPLETE) || clReleaseEvent(gate)); // gate

    if (IS("use")) clEnqueueReadBuffer(queue, buffer, CL_TRUE, 0, 4, &value, 0, NULL, NULL); // use
    if (IS("twice")) clReleaseMemObject(buffer); // twice
    if (IS("set")) clSetKernelArg(kernel, 0, sizeof buffer, &buffer); // set
    if (IS("wait")) clWaitForEvents(1, &gate); // wait
    if (IS("inside")) clSVMFree(context, shared + 16); // inside
    if (IS("reused")) CHECK(clCreateBuffer(context, 0, 4096, NULL, NULL));
    if (IS("shared")) clSVMFree(context, shared); // freed
    if (IS("argument") || IS("reused") || IS("shared")) clEnqueueTask(queue, kernel, 0, NULL, NULL); // launch
    if (!IS("healthy")) _exit(0);

    /* The view keeps the buffer alive, and the kernel its program. */
    OK(clEnqueueTask(queue, kernel, 0, NULL, NULL) || clFinish(queue));
    OK(clGetKernelInfo(kernel, CL_KERNEL_PROGRAM, sizeof program, &program, NULL) || clRetainProgram(program));
    cl_program other = build("kernel void take(sampler_t sampler, ulong number) {}");
    cl_kernel take = clCreateKernel(other, "take", NULL);
    cl_mem gone = clCreateBuffer(context, 0, 4, NULL, NULL);
    OK(clReleaseMemObject(gone) || clSetKernelArg(take, 1, sizeof gone, &gone) || clReleaseKernel(take) || clReleaseProgram(other));
    while (!called) usleep(1000);
    clSVMFree(context, shared);
    OK(clReleaseProgram(program) || clReleaseContext(context) || clReleaseKernel(kernel) || clReleaseMemObject(view));
    OK(clReleaseCommandQueue(queue));
}
