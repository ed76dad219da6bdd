#include "check.h"
#include <cuda.h>

int cuUndescribed(int) __attribute__((weak));

int main(void) {
    int version;
    CUresult (*volatile get)(int *) = cuDriverGetVersion;
    CHECK(!dlopen("libmissing.so", RTLD_NOW));
    OK(get(&version));
    CHECK(dlerror() || version > 100); /* A wrapper's own dlsym clears it. */
    printf("%d %d\n", version, cuUndescribed ? cuUndescribed(40) : 0);
}
