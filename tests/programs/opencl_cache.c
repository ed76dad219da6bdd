/* Keeps its binary in a file, and always runs a program that is made from that. */
#include "opencl.h"

static cl_program compile_and_link(const char *header_source) {
    const char *source = "#include \"all.h\"", *name = "all.h";
    cl_program header = clCreateProgramWithSource(context, 1, &header_source, NULL, NULL);
    cl_program part = clCreateProgramWithSource(context, 1, &source, NULL, NULL);
    OK(clCompileProgram(part, 0, NULL, NULL, 1, &header, &name, NULL, NULL));
    return clLinkProgram(context, 0, NULL, NULL, 1, &part, NULL, NULL, NULL);
}

int main(int argc, char **argv) {
    const char *source = "#ifndef EXTRA\n#define EXTRA 0\n#endif\nkernel void answer(global int *out) { *out = 42 + EXTRA; }\n";
    size_t size;
    open_device();
    unsigned char *binary = (unsigned char *)read_file("cache", &size);
    if (!binary) {
        char given[256];
        cl_program built = argc > 1 ? compile_and_link(source) : build(source);
        if (argc == 1) OK(clGetProgramInfo(built, CL_PROGRAM_SOURCE, sizeof given, given, NULL) || strcmp(given, source));
        OK(clGetProgramInfo(built, CL_PROGRAM_BINARY_SIZES, sizeof size, &size, NULL));
        binary = malloc(size);
        OK(clGetProgramInfo(built, CL_PROGRAM_BINARIES, sizeof binary, &binary, NULL));
        write_file("cache", binary, size);
    }
    cl_program program = clCreateProgramWithBinary(context, 1, &device, &size, (const unsigned char **)&binary, NULL, NULL);
    OK(clBuildProgram(program, 0, NULL, NULL, NULL, NULL));
    cl_kernel kernel = clCreateKernel(program, "answer", NULL);
    cl_command_queue queue = clCreateCommandQueue(context, device, 0, NULL);
    int answer;
    cl_mem out = clCreateBuffer(context, 0, sizeof answer, NULL, NULL);
    OK(clSetKernelArg(kernel, 0, sizeof out, &out) || clEnqueueTask(queue, kernel, 0, NULL, NULL));
    OK(clEnqueueReadBuffer(queue, out, CL_TRUE, 0, sizeof answer, &answer, 0, NULL, NULL));
    printf("%d\n", answer);
}
