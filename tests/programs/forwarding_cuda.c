/* A libcuda that passes calls on to another, as GPU-sharing layers do. */
#include "check.h"

int cuDriverGetVersion(int *version) {
    int (*real)(int *) = dlsym(dlopen("libreal.so", RTLD_NOW), "cuDriverGetVersion"), own;
    int status = real(&own);
    return *version = own + 100, status;
}
