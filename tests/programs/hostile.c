/* Puts its argument wherever a program's text reaches a reader: sources, logs, options, ranges and kernels' names. */
#include "opencl.h"
#include <cuda.h>
#include <gputrace.h>

int main(int argc, char **argv) {
    char *source, *options;
    CHECK(asprintf(&source, "#error %s\n", argv[1]) > 0 && asprintf(&options, "-DA=%.9s", argv[1]) > 0);
    open_device();
    gputrace_range_begin(argv[1]);
    cl_program program = clCreateProgramWithSource(context, 1, (const char **)&source, NULL, NULL);
    CHECK(clBuildProgram(program, 0, NULL, options, NULL, NULL)); // build
    CUmodule module;
    CUfunction function;
    OK(cuModuleLoadData(&module, "") || cuModuleGetFunction(&function, module, argv[1]));
    OK(cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, NULL, NULL, NULL));
    gputrace_range_end();
    return 0;
}
