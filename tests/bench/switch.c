/* Loaded into a traced program, it sends each class of call to gputrace, straight to the driver, or to floor.h.
   It knows that a thunk loads its route from a table and jumps to the route's first word. */
#include "floor.h"

enum { QUERIES = 1, LAUNCHES = 2, OTHERS = 4 };
static struct { void **route, *traced, *straight, *floors[2]; int class; } routes[16];
static int route_count;

/* A function ignores the arguments that it does not take. */
#define FEW long a, long b, long c, long d, long e, long f
#define MANY FEW, long g, long h, long i, long j, long k
#define FLOOR(name, records, params, handle, arguments, ...) \
    static int floor##records##name(params) { \
        struct floor_kernel *kernel = handle ? floor_launch((CUfunction)handle, (void **)arguments) : NULL; \
        long start = floor_begin(__COUNTER__ + 1, records); \
        int status = real_##name(__VA_ARGS__); \
        CHECK(!status); \
        return floor_end(start, records, kernel, (void **)arguments), status; \
    }
#define PLAIN(name, class) static int (*real_##name)(FEW); \
    FLOOR(name, 0, FEW, 0, 0, a, b, c, d, e, f) FLOOR(name, 1, FEW, 0, 0, a, b, c, d, e, f)
#define LAUNCH(name, handle, arguments) static int (*real_##name)(MANY); \
    FLOOR(name, 0, MANY, handle, arguments, a, b, c, d, e, f, g, h, i, j, k) FLOOR(name, 1, MANY, handle, arguments, a, b, c, d, e, f, g, h, i, j, k)

/* All that a training step calls. */
#define FUNCTIONS(plain, launch) \
    plain(cuCtxGetDevice_v2, QUERIES) plain(cuDevicePrimaryCtxGetState, QUERIES) plain(cuCtxGetCurrent, QUERIES) \
    launch(cuLaunchKernel, a, j) launch(cuLaunchKernelEx, b, c) \
    plain(cuMemsetD8Async, OTHERS) plain(cuDeviceGetAttribute, OTHERS) plain(cuKernelGetFunction, OTHERS) \
    plain(cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags, OTHERS) plain(cuStreamIsCapturing, OTHERS) \
    plain(cuStreamSynchronize, OTHERS) plain(cuMemcpyDtoHAsync_v2, OTHERS) plain(cuMemcpyDtoDAsync_v2, OTHERS)
FUNCTIONS(PLAIN, LAUNCH)

static void add(const char *name, int class, void **real, void *watching, void *recording) {
    const char *thunk = dlsym(dlopen("libcuda.so.1", RTLD_NOW), name);
    CHECK(!memcmp(thunk, "\x4c\x8b\x1d", 3));
    void **route = *(void ***)(thunk + 7 + *(int *)(thunk + 3));
    *real = untraced(name);
    routes[route_count++] = (typeof(*routes)){route, *route, *real, {watching, recording}, class};
}

/* The classes in `traced` go to gputrace, and those in `floored` to the floor. */
void choose(int traced, int floored, int records) {
#define ADD(name, class) add(#name, class, (void **)&real_##name, floor0##name, floor1##name);
#define ADD_LAUNCH(name, ...) ADD(name, LAUNCHES)
    if (!route_count) { floor_open(); FUNCTIONS(ADD, ADD_LAUNCH) }
    for (typeof(&*routes) one = routes; one < routes + route_count; one++)
        *one->route = one->class & traced ? one->traced : one->class & floored ? one->floors[records] : one->straight;
}
