#include "check.h"
#include <cuda.h>

int cuUndescribed(int) __attribute__((weak));

int main(void) {
    int version;
    OK(cuDriverGetVersion(&version));
    printf("%d %d\n", version, cuUndescribed ? cuUndescribed(40) : 0);
}
