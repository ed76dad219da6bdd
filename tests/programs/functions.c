/* Asks again and again for a kernel's function, as cuBLAS does. The second library has the handles of the first. */
#include "check.h"
#include <cuda.h>

int main(void) {
    const char *names[] = {"first", "second"};
    for (int i = 0; i < 2; i++) {
        CUlibrary library;
        CUkernel kernel;
        CUfunction function;
        OK(cuLibraryLoadFromFile(&library, "/dev/null", NULL, NULL, 0, NULL, NULL, 0) || cuLibraryGetKernel(&kernel, library, names[i]));
        for (int j = 0; j < 3; j++) OK(cuKernelGetFunction(&function, kernel) || cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, NULL, NULL, NULL));
        if (i) setenv("REFUSE_FUNCTION", "once", 1);
        while (cuKernelGetFunction(&function, kernel)) {}
        if (i) cuLaunchKernel(function, 0, 1, 1, 1, 1, 1, 0, NULL, NULL, NULL);
        OK(cuLibraryUnload(library));
    }
}
