/* Wraps a function by RTLD_NEXT, as a preload or inside the program. */
#include "check.h"

int cuDriverGetVersion(int *version) {
    int status = ((int (*)(int *))dlsym(RTLD_NEXT, "cuDriverGetVersion"))(version);
    return *version += 100, status;
}
