/* A stand-in for libcuda, for what the real one cannot do without a GPU. WHO tells copies apart. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#ifndef WHO
#define WHO 1
#endif

static uintptr_t objects = 0x1000;
static int create(void **handle) { return *handle = (void *)__atomic_add_fetch(&objects, 64, __ATOMIC_RELAXED), 0; }

int cuInit(unsigned flags) { return flags ? 1 : 0; }
int cuDriverGetVersion(int *version) { return *version = WHO, 0; }
int cuCtxGetDevice(int *device) { return *device = 1, 0; }
int cuCtxGetDevice_v2(int *device, void *context) { return *device = 2, 0; }
int cuUndescribed(int number) { return number + WHO; }
int cuCtxSynchronize(void) { return pause(); }
int cuCtxSetLimit(int limit, size_t value) { return 0; }
int cuLaunchHostFunc(void *stream, void (*callback)(void *), void *data) { return callback(data), 0; }
int cuStreamCreate(void **stream, unsigned flags) { return create(stream); }
int cuStreamQuery(void *stream) { return 600; }
int cuGraphCreate(void **graph, unsigned flags) { return create(graph); }
int cuGraphAddNode_v2(void **node) { return create(node); }
/* It saves the start of each image if asked to, and has a JIT that knows one error. */
static int load(void **module, const char *image, unsigned count, int *options, void **values) {
    if (getenv("SAVE_LOADED")) fwrite(image, 1, image[1] == 'E' ? 2500 : strlen(image), fopen("loaded", "w"));
    if (!count || !strstr(image, "oops")) return create(module);
    for (unsigned i = 0; i < count; i++)
        if (options[i] == 5) values[i + 1] = (void *)(long)sprintf(values[i], "ptxas application ptx input, line 4; error : oops");
    return 218;
}
int cuModuleLoadData(void **module, const char *image) { return load(module, image, 0, NULL, NULL); }
int cuModuleLoadDataEx(void **module, const char *image, unsigned count, int *options, void **values) {
    return load(module, image, count, options, values);
}
int cuModuleLoadFatBinary(void **module, const char *image) { return create(module); }
int cuLibraryLoadFromFile(void **library) { return create(library); }
int cuDeviceGetCount(int *count) { return *count = 1, 0; }
int cuDeviceGetAttribute(int *value, int attribute) { return *value = attribute == 75 ? 9 : 0, 0; }
int cuModuleGetFunction(void **function) { return create(function); }
/* It gives the address of the last function again, as if that had been freed. */
int cuModuleEnumerateFunctions(void **functions) { return *functions = (void *)objects, 0; }
/* Any graph holds one kernel node, of that last function. */
int cuGraphNodeGetType(void *node, int *type) { return *type = 0, 0; }
int cuGraphKernelNodeGetParams(void *node, void **params) { return *params = (void *)objects, 0; }
int cuGraphInstantiateWithFlags(void **exec) { return *exec = (void *)0x600, 0; }
/* Always the same address, as an allocator would give. */
int cuEventCreate(void **event, unsigned flags) { return *event = (void *)0x500, 0; }
int cuDeviceGetName(char *name, int size) { return strncpy(name, "Fake \"GPU\"\n\033[31m\xff", size), 0; }
int cuPointerGetAttributes(unsigned count, int *names, void **values) { return *(int *)values[0] = 2, *(long *)values[1] = 4096, 0; }
int cuGraphGetNodes(void *graph, void **nodes, size_t *count) {
    if (nodes) *nodes = (void *)objects;
    return *count = 1, 0;
}

#define ACCEPT(name) int name(void) { return 0; }
ACCEPT(cuEventDestroy_v2) ACCEPT(cuEventRecord) ACCEPT(cuLaunchKernelEx) ACCEPT(cuMemcpy2D_v2) ACCEPT(cuMemAdvise_v2)
ACCEPT(cuGraphLaunch) ACCEPT(cuGraphChildGraphNodeGetGraph) ACCEPT(cuModuleUnload) ACCEPT(cuLaunchKernel) ACCEPT(cuLaunchCooperativeKernel) ACCEPT(cuMemSetAccess) ACCEPT(cuStreamBatchMemOp_v2) ACCEPT(cuTexRefSetMipmapLevelClamp)
#define REFUSE(name) int name(void) { return 1; }
REFUSE(cuMemcpy3D_v2) REFUSE(cuModuleLoad) REFUSE(cuGraphicsMapResources) REFUSE(cuMemGetInfo_v2)

static int unexported(void) { return 77; }

/* Built without -Bsymbolic, so the addresses that it takes come through the dynamic linker. */
int cuGetProcAddress_v2(const char *name, void **function, int version, uint64_t flags, int *status) {
    *function = !strcmp(name, "cuCtxGetDevice")       ? (version >= 13000 ? (void *)cuCtxGetDevice_v2 : (void *)cuCtxGetDevice)
                : !strcmp(name, "cuDriverGetVersion") ? (void *)cuDriverGetVersion
                : !strcmp(name, "cuGetProcAddress")   ? (void *)cuGetProcAddress_v2
                : !strcmp(name, "cuFromTheFuture")    ? (void *)unexported
                                                      : NULL;
    return 0;
}
