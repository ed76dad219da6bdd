/* Launches scale.fatbin through the CUDA 11 runtime, registering it as CUDA 11's nvcc would. */
#include "../programs/check.h"

typedef struct { unsigned x, y, z; } dim3;
void **__cudaRegisterFatBinary(void *);
void __cudaRegisterFatBinaryEnd(void **);
void __cudaRegisterFunction(void **, const void *, const char *, const char *, int, void *, void *, void *, void *, void *);
int cudaRuntimeGetVersion(int *), cudaMalloc(void *, size_t), cudaMemcpy(void *, const void *, size_t, int);
int cudaLaunchKernel(const void *, dim3, dim3, void **, size_t, void *);

static long image[1 << 16];
static struct { int magic, version; void *image, *unused; } wrapper = {0x466243b1, 1, image};

int main(void) {
    static const char name[] = "_Z5scaleIfEvPT_iS0_";
    CHECK(fread(image, 1, sizeof image, fopen("scale.fatbin", "r")) > 0);
    void **binary = __cudaRegisterFatBinary(&wrapper);
    __cudaRegisterFunction(binary, name, name, name, -1, NULL, NULL, NULL, NULL, NULL);
    __cudaRegisterFatBinaryEnd(binary);

    float host[4] = {1, 2, 3, 4}, *data, factor = 3;
    int size = 4, version;
    OK(cudaRuntimeGetVersion(&version));
    OK(cudaMalloc(&data, sizeof host));
    OK(cudaMemcpy(data, host, sizeof host, 1));
    OK(cudaLaunchKernel(name, (dim3){1, 1, 1}, (dim3){4, 1, 1}, (void *[]){&data, &size, &factor}, 0, NULL));
    OK(cudaMemcpy(host, data, sizeof host, 2));
    CHECK(version / 1000 == 11 && host[3] == 12);
    printf("%d %g\n", version, host[3]);
}
