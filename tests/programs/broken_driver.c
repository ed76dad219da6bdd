/* A driver of either API that crashes as soon as it is used. */
#include <stdlib.h>

int cuInit(unsigned flags) { abort(); }
void *clGetExtensionFunctionAddress(const char *name) { abort(); }
