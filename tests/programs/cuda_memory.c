/* cuda_memory SCENARIO: every kind of CUDA memory, and its misuse. It runs on the fake driver and on a GPU. */
#include "check.h"
#include <cuda.h>
#include <gputrace.h>

static const char *ptx = ".version 7.0\n.target sm_75\n.address_size 64\n"
                         ".visible .entry k(.param .u64 out, .param .align 8 .b8 views[96]) { ret; }\n"
                         ".visible .entry span(.param .u64 begin, .param .u64 end) { ret; }\n";
enum { MIB = 1 << 20 };

static void kinds(CUfunction kernel, CUdeviceptr plain) {
    CUdeviceptr managed, pooled, pitched, range;
    CUmemGenericAllocationHandle parts[2];
    CUmemAllocationProp where = {.type = CU_MEM_ALLOCATION_TYPE_PINNED, .location = {.type = CU_MEM_LOCATION_TYPE_DEVICE}};
    CUarray array;
    void *pinned;
    size_t pitch;
    OK(cuMemAllocManaged(&managed, 2 * MIB, CU_MEM_ATTACH_GLOBAL) || cuMemAllocAsync(&pooled, 3 * MIB, 0));
    OK(cuMemAllocPitch(&pitched, &pitch, 500, 2048, 4) || cuMemAllocHost(&pinned, 5 * MIB));
    OK(cuArray3DCreate(&array, &(CUDA_ARRAY3D_DESCRIPTOR){256, 256, 0, CU_AD_FORMAT_FLOAT, 4, 0}));
    OK(cuMemAddressReserve(&range, 64 * MIB, 0, 0, 0));
    for (int i = 0; i < 2; i++) {
        OK(cuMemCreate(&parts[i], 4 * MIB, &where, 0) || cuMemMap(range + i * 4 * MIB, 4 * MIB, 0, parts[i], 0));
        OK(cuMemRelease(parts[i]));
    }
    CUdeviceptr inner = plain + 256, views[12] = {7, managed + 16, [11] = range + 5 * MIB};
    OK(cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, 0, (void *[]){&inner, views}, NULL));
    OK(cuMemcpyDtoD(inner, pooled + 8, 8) || cuStreamSynchronize(0));
    gputrace_print_mem_info("all kinds", 0);
    OK(cuMemUnmap(range, 8 * MIB) || cuMemAddressFree(range, 64 * MIB) || cuArrayDestroy(array));
    OK(cuMemFreeHost(pinned) || cuMemFree(pitched) || cuMemFreeAsync(pooled, 0) || cuMemFree(managed));
}

int main(int argc, char **argv) {
    CUcontext context;
    CUmodule module;
    CUfunction kernel;
    CUevent event;
    CUdeviceptr plain, views[12] = {0};
    OK(cuInit(0) || (IS("reset") ? cuDevicePrimaryCtxRetain(&context, 0) || cuCtxSetCurrent(context) : cuCtxCreate(&context, NULL, 0, 0)));
    OK(cuModuleLoadData(&module, ptx) || cuModuleGetFunction(&kernel, module, "k") || cuEventCreate(&event, 0));
    OK(cuMemAlloc(&plain, MIB)); // made

    if (IS("kinds")) kinds(kernel, plain);
    if (IS("end")) {
        CUdeviceptr next;
        OK(cuMemAlloc(&next, MIB) || cuMemFree(next) || cuMemcpyDtoD(plain + MIB, plain, 0) || cuModuleGetFunction(&kernel, module, "span"));
        OK(cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, 0, (void *[]){&plain, &(CUdeviceptr){plain + MIB}}, NULL));
    }
    if (IS("inside")) cuMemFree(plain + 256); // inside
    if (IS("wrong")) cuMemFreeHost((void *)plain); // wrong
    if (IS("never")) cuMemFree((CUdeviceptr)&plain); // never
    if (IS("unloaded")) OK(cuModuleUnload(module)); // unloaded
    if (IS("destroyed")) OK(cuCtxDestroy(context)); // destroyed
    if (IS("reset")) OK(cuDevicePrimaryCtxReset(0)); // reset
    if (IS("destroyed") || IS("reset")) return cuMemFree(plain), 0; // late
    if (!IS("unloaded")) cuMemFree(plain); // released
    if (IS("twice")) cuMemFree(plain); // twice
    if (IS("copy")) cuMemcpyDtoD(plain, plain + 512, 8); // copy
    if (IS("launch") || IS("unloaded")) cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, 0, (void *[]){&plain, views}, NULL); // launch
    if (IS("kinds")) OK(cuEventDestroy(event) || cuModuleUnload(module) || cuCtxDestroy(context));
}
