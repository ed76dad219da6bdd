/* One call for each way that CUDA passes arguments. */
#include "check.h"
#include <cuda.h>
#include <sys/mman.h>

int main(void) {
    char name[64];
    CUstream stream;
    CUevent event;
    CUmodule module;
    CUfunction function;
    cuDeviceGetName(name, sizeof name, 0);
    cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING);
    cuStreamQuery(stream);
    for (int i = 0; i < 2; i++) {
        cuEventCreate(&event, CU_EVENT_BLOCKING_SYNC | CU_EVENT_DISABLE_TIMING | i << 12);
        cuEventRecord(event, i ? CU_STREAM_PER_THREAD : NULL);
        cuEventDestroy(event);
    }
    cuEventRecord((CUevent)0xdead, stream);
    cuCtxSetLimit((CUlimit)999, -1);
    cuTexRefSetMipmapLevelClamp(NULL, 0.1f, 1.0f / 0.0f);

    CUjit_option options[] = {CU_JIT_MAX_REGISTERS, CU_JIT_TARGET};
    void *values[] = {(void *)32, (void *)CU_TARGET_COMPUTE_90};
    cuModuleLoadDataEx(&module, ".version 8.0\n.entry scale(.param .f32 by) {}", 2, options, values);
    cuModuleGetFunction(&function, module, "scale");
    CUlaunchAttribute attributes[] = {{.id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, .value.clusterDim = {2, 1, 1}},
                                      {.id = CU_LAUNCH_ATTRIBUTE_PRIORITY, .value.priority = -1}};
    cuLaunchKernelEx(&(CUlaunchConfig){4, 1, 1, 256, 1, 1, 0, stream, attributes, 2}, function, (void *[]){&(float){0.5f}}, NULL);

    cuMemcpy2D(&(CUDA_MEMCPY2D){.srcMemoryType = CU_MEMORYTYPE_HOST, .srcHost = name, .dstMemoryType = CU_MEMORYTYPE_DEVICE,
                                .dstDevice = 0x7000, .WidthInBytes = 8, .Height = 2});
    CUmemLocation gpu = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = 3};
    cuMemAdvise(0x7000, 64, CU_MEM_ADVISE_SET_READ_MOSTLY, gpu);
    cuMemSetAccess(0x7000, 64, &(CUmemAccessDesc){gpu, CU_MEM_ACCESS_FLAGS_PROT_READWRITE}, 1);
    CUstreamBatchMemOpParams wait = {.waitValue = {CU_STREAM_MEM_OP_WAIT_VALUE_32, 0x7000, {5}, CU_STREAM_WAIT_VALUE_EQ}};
    cuStreamBatchMemOp(stream, 1, &wait, 0);
    unsigned type;
    size_t size;
    cuPointerGetAttributes(2, (CUpointer_attribute[]){CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_RANGE_SIZE},
                           (void *[]){&type, &size}, 0x7000);

    CUgraph graph;
    CUgraphNode node, nodes[8];
    cuGraphCreate(&graph, 0);
    CUgraphNodeParams record = {.type = CU_GRAPH_NODE_TYPE_WAIT_EVENT, .eventWait.event = event};
    cuGraphAddNode_v2(&node, graph, (CUgraphNode *)8, NULL, 0, &record);
    size = 8;
    cuGraphGetNodes(graph, nodes, &size);

    /* What a driver refuses may point anywhere. */
    char *page = mmap(NULL, 8192, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), *guard = page + 4096;
    mprotect(guard, 4096, PROT_NONE);
    cuMemcpy3D((CUDA_MEMCPY3D *)(guard - 8));
    cuModuleLoad(&module, memcpy(guard - 4, "open", 4));
    cuModuleLoad(&module, memcpy(guard - 4, "end", 4));
    cuGraphicsMapResources(-1, (CUgraphicsResource *)guard, stream);
    cuMemGetInfo((size_t *)guard, NULL);
}
