#pragma once
#include "check.h"
#include <CL/cl_ext.h>

static cl_platform_id platform;
static cl_device_id device;
static cl_context context;
static cl_int error;

static inline void open_device(void) {
    OK(clGetPlatformIDs(1, &platform, NULL));
    OK(clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &device, NULL));
    cl_context_properties properties[] = {CL_CONTEXT_PLATFORM, (cl_context_properties)platform, 0};
    context = clCreateContext(properties, 1, &device, NULL, NULL, &error); // context
    OK(error);
}

static inline cl_program build(const char *source) {
    cl_program program = clCreateProgramWithSource(context, 1, &source, NULL, &error);
    OK(clBuildProgram(program, 0, NULL, NULL, NULL, NULL));
    return program;
}
