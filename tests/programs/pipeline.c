/* pipeline SCENARIO [STEP]: launches whose buffers are worth a look. At STEP, something goes wrong. */
#include "opencl.h"

static const char *source =
    "#ifndef ROOT\n#define ROOT sqrt(by)\n#endif\n"
    "kernel void relax(global const float *in, global float *out, global int *marks, global float *spare, float by) {\n"
    "    int i = get_global_id(0);\n"
    "    out[i] = in[i] * 0.5f + (i >= 40 && i < 57 ? ROOT : 1);\n"
    "    marks[i] = -1 - (int)in[0];\n"
    "}\n"
    "typedef struct { int a; float b; } pair;\n"
    "typedef float real;\n"
    "kernel void mixed(global float *part, read_only image2d_t image, sampler_t sampler, global float *shared, global float *inner,\n"
    "                  local float *tile, float2 v, pair p, global real *hidden, global int *none) {\n"
    "    int i = get_global_id(0);\n"
    "    tile[get_local_id(0)] = read_imagef(image, sampler, (int2)(i, 1)).y;\n"
    "    part[i] = tile[get_local_id(0)] + shared[i + 12] + v.y + p.b + !none;\n"
    "    hidden[i] = inner[i] += 1;\n"
    "}\n"
    "kernel void spin(global volatile int *flag) { while (!*flag) {} }\n"
    "kernel void alias(global const float *in, global int *out, global float3 *padded) { *out = ((global int *)padded)[3] = -1; }\n"
    "kernel void follow(global ulong *links) { links[1] = 7; }\n";

#define SET(kernel, index, value) OK(clSetKernelArg(kernel, index, sizeof value, &value))

static cl_mem filled(cl_mem_flags flags, size_t bytes, int byte) {
    return clCreateBuffer(context, flags | CL_MEM_COPY_HOST_PTR, bytes, memset(malloc(bytes), byte, bytes), NULL);
}

/* The queue is out of order, and the events alone chain the launches. */
static void relax(cl_program program, int step, float wrong, int is_gated) {
    cl_command_queue queue = clCreateCommandQueue(context, device, CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE, NULL);
    cl_kernel kernel = clCreateKernel(program, "relax", NULL);
    /* What is never written, and what is yet to be, holds NaNs. */
    cl_mem values[] = {filled(0, 16384, 0), filled(0, 16384, 255)}, marks = filled(0, 16384, 0), spare = filled(0, 4096, 255);
    cl_event gate = clCreateUserEvent(context, NULL), last = gate;
    if (!is_gated) OK(clSetUserEventStatus(gate, CL_COMPLETE));
    for (int i = 1; i <= 100; i++) {
        cl_event earlier = last;
        float by = i == step ? wrong : 4;
        SET(kernel, 0, values[!(i % 2)]); SET(kernel, 1, values[i % 2]); SET(kernel, 2, marks); SET(kernel, 3, spare); SET(kernel, 4, by);
        OK(clEnqueueNDRangeKernel(queue, kernel, 1, NULL, (size_t[]){4096}, NULL, 1, &earlier, &last)); // launch
        if (earlier != gate) OK(clReleaseEvent(earlier));
        if (is_gated && i == 10) OK(clSetUserEventStatus(gate, CL_COMPLETE));
    }
    for (cl_int status = CL_QUEUED; clFlush(queue), status != CL_COMPLETE;) OK(clGetEventInfo(last, CL_EVENT_COMMAND_EXECUTION_STATUS, 4, &status, NULL));
    float result[64];
    OK(clEnqueueReadBuffer(queue, values[0], CL_TRUE, 0, sizeof result, result, 0, NULL, NULL));
    printf("%g %g\n", result[0], result[50]);
}

static void mixed(cl_program program, cl_command_queue queue) {
    float pixels[2][8][4], result[8], *shared = clSVMAlloc(context, CL_MEM_READ_WRITE, sizeof pixels, 0), *inner = shared + 32;
    for (int i = 0; i < 64; i++) ((float *)pixels)[i] = i;
    OK(clEnqueueSVMMemcpy(queue, CL_TRUE, shared, pixels, sizeof pixels, 0, NULL, NULL));
    cl_mem part = clCreateSubBuffer(filled(0, 4096, 0), 0, CL_BUFFER_CREATE_TYPE_REGION, &(cl_buffer_region){1024, 32}, NULL);
    cl_mem image = clCreateImage2D(context, CL_MEM_COPY_HOST_PTR, &(cl_image_format){CL_RGBA, CL_FLOAT}, 8, 2, 0, pixels, NULL);
    cl_mem hidden = filled(CL_MEM_HOST_NO_ACCESS, 32, 0), none = NULL;
    cl_sampler sampler = clCreateSampler(context, CL_FALSE, CL_ADDRESS_CLAMP, CL_FILTER_NEAREST, NULL);
    cl_kernel kernel = clCreateKernel(program, "mixed", NULL);
    cl_float2 v = {{1, 0.1f}};
    struct { int a; float b; } p = {1, 100};
    SET(kernel, 0, part); SET(kernel, 1, image); SET(kernel, 2, sampler); SET(kernel, 6, v); SET(kernel, 7, p); SET(kernel, 8, hidden); SET(kernel, 9, none);
    OK(clSetKernelArgSVMPointer(kernel, 3, shared) || clSetKernelArgSVMPointer(kernel, 4, inner) || clSetKernelArg(kernel, 5, 16, NULL));
    OK(clEnqueueNDRangeKernel(queue, kernel, 1, NULL, (size_t[]){8}, (size_t[]){4}, 0, NULL, NULL));
    OK(clEnqueueReadBuffer(queue, part, CL_TRUE, 0, sizeof result, result, 0, NULL, NULL));
    printf("%g\n", result[7]);
}

int main(int argc, char **argv) {
    open_device();
    cl_program program = build(source);
    cl_command_queue queue = clCreateCommandQueue(context, device, 0, NULL);
    if (IS("relax") || IS("gate")) relax(program, argc > 2 ? atoi(argv[2]) : 0, argc > 3 ? atof(argv[3]) : -1, IS("gate"));
    if (IS("mixed")) mixed(program, queue);
    if (IS("alias")) {
        cl_kernel kernel = clCreateKernel(program, "alias", NULL);
        cl_mem both = filled(0, 4, 0), padded = filled(0, 16, 0);
        SET(kernel, 0, both); SET(kernel, 1, both); SET(kernel, 2, padded);
        OK(clEnqueueTask(queue, kernel, 0, NULL, NULL) || clFinish(queue));
    }
    if (IS("spin")) {
        volatile int *flag = memset(clSVMAlloc(context, CL_MEM_READ_WRITE | CL_MEM_SVM_FINE_GRAIN_BUFFER, 4, 0), 0, 4);
        cl_kernel kernel = clCreateKernel(program, "spin", NULL);
        OK(clSetKernelArgSVMPointer(kernel, 0, (void *)flag) || clEnqueueTask(queue, kernel, 0, NULL, NULL));
        *flag = 1;
        OK(clFinish(queue));
    }
    if (IS("follow")) {
        void *links = clSVMAlloc(context, CL_MEM_READ_WRITE, 16, 0);
        cl_kernel kernel = clCreateKernel(program, "follow", NULL);
        OK(clEnqueueSVMMemcpy(queue, CL_TRUE, links, &links, 8, 0, NULL, NULL) || clSetKernelArgSVMPointer(kernel, 0, links));
        OK(clEnqueueTask(queue, kernel, 0, NULL, NULL) || clFinish(queue));
    }
    return 0;
}
