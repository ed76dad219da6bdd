/* The least that any tracer does for a CUDA call, with none of gputrace's generality. It is for one thread at a time. */
#pragma once
#include "../programs/check.h"
#include <cuda.h>
#include <fcntl.h>
#include <stdint.h>
#include <sys/mman.h>
#include <x86intrin.h>

enum { FLOOR_KERNELS = 1024, FLOOR_PARAMS = 62, FLOOR_BUFFER = 96000 };

/* What outlives a crash: the call in progress, the last launches, and the records that are not yet written. */
static struct floor_head { volatile long call; long launched, used; void *ring[256]; char buffer[FLOOR_BUFFER + 8192]; } *head;
static struct floor_kernel { CUfunction handle; uint16_t count, sizes[FLOOR_PARAMS]; } floor_kernels[FLOOR_KERNELS];
static volatile uint64_t freed_start, freed_size;
static int floor_file;

/* The driver's own function, which only glibc's own dlsym gives under a tracer. */
static inline void *untraced(const char *name) {
    void *(*find)(void *, const char *) = (void *(*)(void *, const char *))dlvsym(dlopen("libc.so.6", RTLD_NOW), "dlsym", "GLIBC_2.2.5");
    return find(dlopen("libcuda.so.1", RTLD_NOW), name);
}

static inline void floor_open(void) {
    int mapped = open("floor-head", O_RDWR | O_CREAT | O_TRUNC, 0600);
    OK(ftruncate(mapped, sizeof *head));
    head = (struct floor_head *)mmap(NULL, sizeof *head, PROT_READ | PROT_WRITE, MAP_SHARED, mapped, 0);
    floor_file = open("floor-records", O_WRONLY | O_CREAT | O_TRUNC, 0600);
}

static inline struct floor_kernel *floor_kernel(CUfunction handle) {
    size_t at = (uintptr_t)handle * 0x9e3779b97f4a7c15 >> 54, offset, size;
    while (floor_kernels[at].handle && floor_kernels[at].handle != handle) at = (at + 1) % FLOOR_KERNELS;
    struct floor_kernel *kernel = &floor_kernels[at];
    if (kernel->handle) return kernel;
    typedef int (*Info)(CUfunction, size_t, size_t *, size_t *);
    Info of_kernel = (Info)untraced("cuKernelGetParamInfo"), of_function = (Info)untraced("cuFuncGetParamInfo");
    while (kernel->count < FLOOR_PARAMS && !(of_function(handle, kernel->count, &offset, &size) && of_kernel(handle, kernel->count, &offset, &size)))
        kernel->sizes[kernel->count++] = size > 128 ? 128 : size;
    return kernel->handle = handle, kernel;
}

/* Holds each pointer against one freed range, and notes the launch as pending. */
static inline struct floor_kernel *floor_launch(CUfunction handle, void **arguments) {
    struct floor_kernel *kernel = floor_kernel(handle);
    for (int i = 0; arguments && i < kernel->count; i++)
        CHECK(kernel->sizes[i] != 8 || *(uint64_t *)arguments[i] - freed_start >= freed_size);
    return head->ring[head->launched++ % 256] = handle, kernel;
}

static inline long floor_begin(long id, int records) { return head->call = id, records ? __rdtsc() : 0; }

/* A record is two times, the call, and a launch's arguments. */
static inline void floor_end(long start, int records, struct floor_kernel *kernel, void **arguments) {
    if (records) {
        long words[] = {(long)__rdtsc(), start}, used = head->used + 14;
        memcpy(head->buffer + head->used, words, sizeof words);
        for (int i = 0; kernel && arguments && i < kernel->count; used += kernel->sizes[i++]) {
            int size = kernel->sizes[i];
            size == 4 ? memcpy(head->buffer + used, arguments[i], 4) : size == 8 ? memcpy(head->buffer + used, arguments[i], 8)
                      : memcpy(head->buffer + used, arguments[i], size);
        }
        if ((head->used = used) > FLOOR_BUFFER) CHECK(write(floor_file, head->buffer, used) == used), head->used = 0;
    }
    head->call = 0;
}
