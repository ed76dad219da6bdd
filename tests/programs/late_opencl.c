/* Makes PoCL build in the background, as other drivers do when they are given a callback. */
#include "check.h"
#include <CL/cl.h>
#include <pthread.h>

static cl_program program;
static void (*notify)(cl_program, void *);
static void *data;
static pthread_t thread;

static void *build_later(void *unused) {
    usleep(50000);
    ((__typeof__(clBuildProgram) *)dlsym(RTLD_NEXT, "clBuildProgram"))(program, 0, NULL, NULL, NULL, NULL);
    notify(program, data);
    return NULL;
}

cl_int clBuildProgram(cl_program built, cl_uint count, const cl_device_id *devices, const char *options,
                      void (*callback)(cl_program, void *), void *user_data) {
    program = built, notify = callback, data = user_data;
    return pthread_create(&thread, NULL, build_later, NULL);
}
