/* Ways to build, and what a program can ask about a build. */
#include "opencl.h"

static const char *broken = "kernel void broken(global int *out) {\n\t*out = undeclared;\n}\n";

static cl_program create(const char *source) { return clCreateProgramWithSource(context, 1, &source, NULL, NULL); }
static volatile int is_finished;
static void finish(cl_program program, void *unused) { is_finished = 1; }
static void release_at_once(cl_program program, void *message) { puts(message), clReleaseProgram(program); }

int main(int argc, char **argv) {
    open_device();
    context = clCreateContextFromType((cl_context_properties[]){CL_CONTEXT_PLATFORM, (cl_context_properties)platform, 0},
                                      CL_DEVICE_TYPE_ALL, NULL, NULL, NULL);
    if (IS("ignored")) {
        clBuildProgram(create(broken), 0, NULL, "-DA=1", NULL, NULL);
    } else if (IS("callback")) {
        clBuildProgram(create("#warning mind this\nkernel void fine() {}"), 0, NULL, NULL, release_at_once, "called");
    } else if (IS("late")) {
        OK(clBuildProgram(create(broken), 0, NULL, NULL, finish, NULL));
        while (!is_finished) usleep(1000);
    } else if (IS("bad-option")) {
        clBuildProgram(create("kernel void fine() {}"), 0, NULL, "-bogus", NULL, NULL);
    } else if (IS("link")) {
        cl_program header = create("int twice(int);"), parts[] = {create("int twice(int x) { return 2 * x; }"),
                   create("#include \"twice.h\"\nkernel void linked(global int *x) { *x = twice(*x); }")};
        OK(clCompileProgram(parts[0], 0, NULL, NULL, 0, NULL, NULL, NULL, NULL));
        OK(clCompileProgram(parts[1], 0, NULL, "-DB", 1, &header, (const char *[]){"twice.h"}, NULL, NULL));
        CHECK(clCreateKernel(clLinkProgram(context, 0, NULL, NULL, 2, parts, NULL, NULL, NULL), "linked", NULL));
    } else if (IS("queries")) {
        const char *options[] = {NULL, "", "-DC", "-cl-kernel-arg-info"};
        for (int i = 0; i < 4; i++) {
            char text[256] = "";
            size_t size = 0;
            cl_program program = create("kernel void asked(int number) {}");
            OK(clBuildProgram(program, 0, NULL, options[i], NULL, NULL));
            OK(clGetProgramBuildInfo(program, device, CL_PROGRAM_BUILD_OPTIONS, sizeof text, text, &size));
            printf("'%s' %zu %d\n", text, size, i < 2 ? 0 : clGetProgramBuildInfo(program, device, CL_PROGRAM_BUILD_OPTIONS, 1, text, NULL));
            cl_kernel kernel = clCreateKernel(program, "asked", NULL);
            for (int index = 0; index < 2; index++) printf("%d\n", clGetKernelArgInfo(kernel, index, CL_KERNEL_ARG_NAME, sizeof text, text, NULL));
            OK(clSetKernelArg(kernel, 0, sizeof i, &i));
        }
    } else if (IS("refused")) {
        /* The folder's name is not UTF-8, and the second build is refused as a kernel exists. */
        char text[64];
        cl_program program = create("#include \"empty.h\"\nkernel void fine() {}");
        OK(system("mkdir -p caf\xe9 && touch caf\xe9/empty.h") || clBuildProgram(program, 0, NULL, "-I caf\xe9", NULL, NULL));
        CHECK(clCreateKernel(program, "fine", NULL) && clBuildProgram(program, 0, NULL, "-DB", NULL, NULL));
        OK(clGetProgramBuildInfo(program, device, CL_PROGRAM_BUILD_OPTIONS, sizeof text, text, NULL));
        puts(text);
    } else if (IS("arguments")) {
        cl_program program = build("typedef struct { long a, b; } pair;\n"
                                   "kernel void mixed(global int *out, global int *none, local float *scratch, float3 v, uchar c, pair p) {}");
        cl_command_queue queue = clCreateCommandQueue(context, device, 0, NULL);
        cl_kernel kernel = clCreateKernel(program, "mixed", NULL);
        cl_mem out = clCreateBuffer(context, 0, 4, NULL, NULL);
        OK(clSetKernelArg(kernel, 0, sizeof out, &out) || clSetKernelArg(kernel, 1, sizeof out, NULL) || clSetKernelArg(kernel, 2, 64, NULL));
        OK(clSetKernelArg(kernel, 3, 16, (float[]){1, 2.5f, -3, 0}) || clSetKernelArg(kernel, 4, 1, "\xff"));
        CHECK(clEnqueueTask(queue, kernel, 0, NULL, NULL) == CL_INVALID_KERNEL_ARGS);
        OK(clSetKernelArg(kernel, 5, 16, (long[]){1, 2}));
        OK(clEnqueueTask(queue, clCloneKernel(kernel, NULL), 0, NULL, NULL));
        char small[2];
        clGetDeviceInfo(device, CL_DEVICE_NAME, sizeof small, small, NULL);
        OK(clFinish(queue));
    }
}
