/* Copies of every shape, with sizes that tell them apart in a sum. It also runs on a real GPU. */
#include "check.h"
#include <cuda.h>

int main(void) {
    static char pageable[1 << 16];
    CUcontext context;
    CUstream stream;
    CUdeviceptr one, other;
    void *pinned;
    OK(cuInit(0) || cuDevicePrimaryCtxRetain(&context, 0) || cuCtxSetCurrent(context) || cuStreamCreate(&stream, 0));
    OK(cuMemAlloc(&one, 1 << 16) || cuMemAlloc(&other, 1 << 16) || cuMemAllocHost(&pinned, 1 << 16));
    OK(cuMemcpyHtoD(one, pageable, 1));
    OK(cuMemcpyHtoDAsync(one, pinned, 10, stream));
    OK(cuMemcpyAsync(one, (CUdeviceptr)pageable, 100, stream));
    CUDA_MEMCPY2D plane = {.srcMemoryType = CU_MEMORYTYPE_HOST, .srcHost = pageable, .srcPitch = 512, .WidthInBytes = 250,
                           .dstMemoryType = CU_MEMORYTYPE_DEVICE, .dstDevice = one, .dstPitch = 512, .Height = 4};
    OK(cuMemcpy2D(&plane));
    OK(cuMemcpyAsync((CUdeviceptr)pinned + 8, one + 8, 20, stream));
    OK(cuMemcpyDtoD(one, other, 3));
    CUmemcpyAttributes order = {CU_MEMCPY_SRC_ACCESS_ORDER_STREAM};
    CUdeviceptr to[] = {one, one + 1024}, from[] = {other, other + 1024};
    OK(cuMemcpyBatchAsync(to, from, (size_t[]){30, 300}, 2, &order, (size_t[]){0}, 1, stream));
    CUDA_MEMCPY3D_BATCH_OP box = {.src = {CU_MEMCPY_OPERAND_TYPE_POINTER, {{other}}}, .dst = {CU_MEMCPY_OPERAND_TYPE_POINTER, {{one}}},
                                  .extent = {100, 10, 3}, .srcAccessOrder = CU_MEMCPY_SRC_ACCESS_ORDER_STREAM};
    OK(cuMemcpy3DBatchAsync(1, &box, 0, stream));
    OK(cuMemsetD2D16Async(one, 512, 0, 50, 4, stream));
    OK(cuStreamSynchronize(stream));
    return 0;
}
