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
/* This one is on device 1, and any that the program asks for on device 0. */
static void *context = (void *)0x700;
static int create(void **handle) { return *handle = (void *)__atomic_add_fetch(&objects, 64, __ATOMIC_RELAXED), 0; }

/* With $SAME_HANDLE set, a new object has the address of the last of its kind. */
#define CREATE_AGAIN(handle) static void *last; return getenv("SAME_HANDLE") ? *handle = last, 0 : (create(handle), last = *handle, 0)

static void (*log_callback)(void *, int, const char *, size_t);
int cuLogsRegisterCallback(void *callback) { return log_callback = callback, 0; }
void fake_say(const char *text) { log_callback ? log_callback(NULL, 0, text, strlen(text)) : (void)0; }
int cuInit(unsigned flags) { return flags ? 1 : getenv("INIT_STATUS") ? atoi(getenv("INIT_STATUS")) : 0; }
int cuDriverGetVersion(int *version) { return *version = WHO, 0; }
int cuCtxGetDevice(int *device) { return *device = context == (void *)0x700, 0; }
int cuCtxGetDevice_v2(int *device, void *context) { return *device = 2, 0; }
int cuUndescribed(int number) { return number + WHO; }
int cuCtxSynchronize(void) { return pause(); }
int cuCtxSetLimit(int limit, size_t value) { return 0; }
int cuLaunchHostFunc(void *stream, void (*callback)(void *), void *data) { return callback(data), 0; }
int cuStreamCreate(void **stream, unsigned flags) { CREATE_AGAIN(stream); }
int cuStreamQuery(void *stream) { return 600; }
int cuGraphCreate(void **graph, unsigned flags) { return create(graph); }
int cuGraphAddNode_v2(void **node) { return create(node); }
/* It saves the start of each image if asked to, and has a JIT that knows one error. */
static int load(void **module, const char *image, unsigned count, int *options, void **values) {
    if (getenv("SAVE_LOADED")) fwrite(image, 1, image[1] == 'E' ? 2500 : strlen(image), fopen("loaded", "w"));
    if (getenv("LOAD_STATUS")) return atoi(getenv("LOAD_STATUS"));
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
int cuLibraryGetKernel(void **kernel) { return *kernel = (void *)0x500, 0; }
int cuKernelGetFunction(void **function) { return getenv("REFUSE_FUNCTION") ? (unsetenv("REFUSE_FUNCTION"), 2) : (*function = (void *)0x540, 0); }
int cuDeviceGetCount(int *count) { return *count = 1, 0; }
int cuDeviceGetAttribute(int *value, int attribute) { return *value = attribute == 75 ? 9 : 0, 0; }
int cuModuleGetFunction(void **function) { CREATE_AGAIN(function); }
/* It gives the address of the last function again, as if that had been freed. */
int cuModuleEnumerateFunctions(void **functions) { return *functions = (void *)objects, 0; }
/* Any graph holds one kernel node, of that last function. */
int cuGraphNodeGetType(void *node, int *type) { return *type = 0, 0; }
int cuGraphKernelNodeGetParams(void *node, void **params) { return *params = (void *)objects, 0; }
int cuGraphInstantiateWithFlags(void **exec) { return *exec = (void *)0x600, 0; }
/* The last one that was destroyed comes back, as an allocator would give it. */
static void *spare_event;
int cuEventCreate(void **event, unsigned flags) { return (*event = __atomic_exchange_n(&spare_event, NULL, __ATOMIC_RELAXED)) ? 0 : create(event); }
int cuEventDestroy_v2(void *event) { return spare_event = event, 0; }
int cuDeviceGetName(char *name, int size) { return strncpy(name, "Fake \"GPU\"\n\033[31m\xff", size), 0; }
int cuPointerGetAttributes(unsigned count, int *names, void **values) { return count < 2 ? 0 : (*(int *)values[0] = 2, *(long *)values[1] = 4096, 0); }
int cuGraphGetNodes(void *graph, void **nodes, size_t *count) {
    if (nodes) *nodes = (void *)objects;
    return *count = 1, 0;
}

/* Memory that no process can read, at addresses that are never used again. It knows no pointer. */
static uint64_t memory = 0x100000000000;
static int allocate(uint64_t *pointer, size_t size) { return *pointer = __atomic_fetch_add(&memory, (size + 511) & -512, __ATOMIC_RELAXED), 0; }
int cuMemAlloc_v2(uint64_t *pointer, size_t size) { return size >> 50 ? 2 : allocate(pointer, size); }
int cuMemAllocManaged(uint64_t *pointer, size_t size) { return allocate(pointer, size); }
int cuMemAllocAsync(uint64_t *pointer, size_t size) { return allocate(pointer, size); }
int cuMemAllocHost_v2(uint64_t *pointer, size_t size) { return allocate(pointer, size); }
int cuMemAddressReserve(uint64_t *pointer, size_t size) { return allocate(pointer, size); }
int cuMemAllocPitch_v2(uint64_t *pointer, size_t *pitch, size_t width, size_t height) { return allocate(pointer, (*pitch = 512) * height); }
int cuMemCreate(void **handle) { return create(handle); }
int cuArray3DCreate_v2(void **array) { return create(array); }
int cuMemFree_v2(uint64_t pointer) { return getenv("REFUSE_FREE") ? 700 : 0; }
int cuPointerGetAttribute(void *value, int attribute) { return 1; }
int cuCtxCreate_v4(void **made) { return create(made), context = *made, 0; }
int cuCtxSetCurrent(void *current) { return context = current, 0; }
int cuCtxEnablePeerAccess(void) { return 0; }
int cuMemsetD32_v2(void) { return fake_say("too far"), fake_say("Returning 1 from cuMemsetD32_v2"), 1; }
int cuCtxGetCurrent(void **current) { return *current = context, 0; }
int cuDevicePrimaryCtxGetState(int device, unsigned *flags, int *active) { return device < 0 ? 101 : (*flags = device, *active = 100 * device - 1, 0); }
int cuDevicePrimaryCtxRetain(void **primary, int device) { return *primary = (void *)(device ? 0x700L : 0x780L), 0; }

/* The event that follows a grid of 99 blocks is never reached. */
static uintptr_t is_stuck, unreached = -1;
void (*fake_in_launch)(void);
static int in_launch(void) { return fake_in_launch ? fake_in_launch(), 0 : 0; }
int cuLaunchKernelEx(void) { return in_launch(); }
int cuLaunchKernel(void *function, unsigned blocks) { return in_launch(), is_stuck |= blocks == 99, !blocks; }
int cuEventRecord(uintptr_t event) { return is_stuck ? unreached = event : 0, 0; }

#define ACCEPT(name) int name(void) { return 0; }
ACCEPT(cuMemHostRegister_v2) ACCEPT(cuMemcpy2D_v2) ACCEPT(cuMemAdvise_v2)
ACCEPT(cuGraphLaunch) ACCEPT(cuGraphChildGraphNodeGetGraph) ACCEPT(cuModuleUnload) ACCEPT(cuLaunchCooperativeKernel) ACCEPT(cuMemSetAccess) ACCEPT(cuStreamBatchMemOp_v2) ACCEPT(cuTexRefSetMipmapLevelClamp)
ACCEPT(cuLibraryUnload) ACCEPT(cuMemFreeAsync) ACCEPT(cuMemFreeHost) ACCEPT(cuMemAddressFree) ACCEPT(cuMemMap) ACCEPT(cuMemUnmap) ACCEPT(cuMemRelease) ACCEPT(cuArrayDestroy)
ACCEPT(cuMemcpyDtoD_v2) ACCEPT(cuCtxDestroy_v2) ACCEPT(cuDevicePrimaryCtxReset_v2) ACCEPT(cuStreamDestroy_v2) ACCEPT(cuStreamSynchronize)
ACCEPT(cuMemcpyHtoD_v2) ACCEPT(cuMemcpyHtoDAsync_v2) ACCEPT(cuMemcpyAsync) ACCEPT(cuMemcpyBatchAsync_v2) ACCEPT(cuMemcpy3DBatchAsync_v2) ACCEPT(cuMemsetD2D16Async)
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

/* Enough for --time and --check fault: all work is over at once. */
#ifdef WITH_TIMES
int cuEventQuery(uintptr_t event) { return event == unreached ? 600 : 0; }
int cuEventElapsedTime(float *ms) { return *ms = 0, 0; }
int cuMemHostGetDevicePointer_v2(void **address, void *host) { return *address = host, 0; }
int cuStreamWriteValue32_v2(void *stream, uint32_t *address, uint32_t value) { return *address = value, 0; }
#endif
