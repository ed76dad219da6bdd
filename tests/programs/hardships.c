/* What a program may do that a preload could trip over. It prints only what must be the same untraced. */
#include "opencl.h"
#include <cuda.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>

static long count;
static volatile int is_done;

/* It fails, allocates, frees and waits, so that every slow path runs. Only its last call is numbered. */
static void step(long number) {
    CUdeviceptr pointer;
    errno = EDOM;
    CHECK(cuInit(1) == 1 && !cuMemAlloc(&pointer, 64) && !cuMemFree(pointer) && !cuStreamSynchronize(NULL));
    CHECK(!cuCtxSetLimit(CU_LIMIT_STACK_SIZE, number) && errno == EDOM);
}

static void *work(void *unused) {
    for (long i = 0; i < count && !is_done; i++) step(i);
    return NULL;
}
static void *call_once(void *number) { return OK(cuCtxSetLimit(CU_LIMIT_STACK_SIZE, (long)number)), NULL; }
static void *call_later(void *number) {
    void *volatile arena = malloc(1);
    return free(arena), pthread_barrier_wait(number), pthread_barrier_wait(number), work(NULL);
}
static void called_back(void *unused) { step(1); }
static void at_exit(void) { step(2), puts("exit handler"); }
static __attribute__((destructor)) void last(void) { if (is_done == 2) step(3), puts("destructor"); }

static void wait_for(pid_t child) {
    int status;
    CHECK(waitpid(child, &status, 0) == child && status == 0);
}

static long resident_kib(void) {
    size_t size;
    return atol(strstr(read_file("/proc/self/status", &size), "VmRSS:") + 6);
}

/* It has given the driver good memory at these addresses before. Now the driver refuses them unread. */
static void dangling(void) {
    open_device();
    cl_command_queue queue = clCreateCommandQueue(context, device, 0, NULL);
    cl_kernel kernel = clCreateKernel(build("kernel void k(global int *p, int n) {}"), "k", NULL);
    CUmodule module;
    CUfunction function;
    CUdeviceptr freed;
    OK(cuModuleLoadData(&module, ".version 8.0\n.entry k(.param .u64 p) {}") || cuModuleGetFunction(&function, module, "k"));
    OK(cuMemAlloc(&freed, 64) || cuMemFree(freed));
    for (int is_unmapped = 0; is_unmapped < 2; is_unmapped++) {
        void **page = is_unmapped ? mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) : valloc(3 * 4096);
        page[0] = clCreateBuffer(context, 0, 4, NULL, NULL), page[2] = page + 3;
        OK(clSetKernelArg(kernel, 0, 8, page) || clEnqueueMarker(queue, (cl_event *)page + 1) || clWaitForEvents(1, (cl_event *)page + 1));
        OK(cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, NULL, page + 2, NULL));
        OK(is_unmapped ? munmap(page, 4096) : mprotect(page, 4096, PROT_NONE));
        printf("%d %d ", clSetKernelArg(kernel, 1, 8, page), clSetKernelArg(kernel, 9, 8, page));
        printf("%d ", clEnqueueMarkerWithWaitList(NULL, -1, (cl_event *)page + 1, NULL));
        printf("%d\n", cuLaunchKernel(function, 0, 1, 1, 1, 1, 1, 0, NULL, page + 2, NULL));
    }
}

int main(int argc, char **argv) {
    pthread_t threads[64];
    pthread_attr_t small;
    char *again[] = {"/proc/self/exe", "steps", "1", NULL};
    count = argc > 2 ? atol(argv[2]) : 20;
    if (IS("steps")) {
        work(NULL);
    } else if (IS("fail-after")) {
        return work(NULL), puts("done"), 4;
    } else if (IS("threads")) {
        OK(pthread_attr_init(&small) || pthread_attr_setstacksize(&small, 16384));
        for (int i = 0; i < 64; i++) OK(pthread_create(&threads[i], i % 2 ? &small : NULL, work, NULL));
        for (int i = 0; i < 64; i++) OK(pthread_join(threads[i], NULL));
    } else if (IS("short-lived")) {
        long before = 0;
        for (long i = 0; i < count; i += 4) {
            for (long j = 0; j < 4; j++) OK(pthread_create(&threads[j], NULL, call_once, (void *)(i + j)));
            for (int j = 0; j < 4; j++) OK(pthread_join(threads[j], NULL));
            if (i == 1000) before = resident_kib();
        }
        CHECK(resident_kib() - before < 2048);
    } else if (IS("forks")) {
        count = 1L << 40;
        for (int i = 0; i < 2; i++) OK(pthread_create(&threads[i], NULL, work, NULL));
        for (int i = 0; i < 30; i++) {
            pid_t child = fork();
            if (child == 0) alarm(30), step(i), exit(0);
            wait_for(child);
        }
        is_done = 1;
        for (int i = 0; i < 2; i++) OK(pthread_join(threads[i], NULL));
    } else if (IS("spawns")) {
        step(0);
        pid_t child = vfork();
        if (child == 0) execv(*again, again), _exit(1);
        wait_for(child);
        OK(posix_spawn(&child, *again, NULL, NULL, again, environ));
        wait_for(child), step(1), execv(*again, again);
    } else if (IS("daemon")) {
        step(0);
        if (fork()) return 0;
        OK(daemon(1, 0));
        for (alarm(60); access("go", F_OK);) usleep(1000);
        work(NULL), write_file("finished", "", 0);
    } else if (IS("handlers")) {
        OK(atexit(at_exit) || cuLaunchHostFunc(NULL, called_back, NULL));
        is_done = 2;
    } else if (IS("reopens")) {
        for (int i = 0; i < 20; i++) {
            void *driver = dlopen(i % 2 ? "./libodd.so" : "./libeven.so", RTLD_NOW);
            int version, (*get)(int *) = dlsym(driver, "cuDriverGetVersion");
            OK(get(&version) || dlclose(driver));
            printf("%d %p\n", version, dlopen(i % 2 ? "./libodd.so" : "./libeven.so", RTLD_NOW | RTLD_NOLOAD));
        }
    } else if (IS("descriptors")) {
        step(0);
        closefrom(2);
        int own = open("own", O_RDWR | O_CREAT | O_TRUNC, 0600);
        OK(chdir("/"));
        for (int fd = 3; fd < 1000; fd++) dup2(own, fd);
        count = 3000, work(NULL);
        printf("%d %ld\n", own, lseek(own, 0, SEEK_END));
    } else if (IS("dangling")) {
        dangling();
    } else if (IS("no-mappings") || IS("no-heap")) {
        /* A new thread is the first to need a mapping; a new stack, the first to need the heap. */
        pthread_barrier_t barrier;
        call_once(NULL), puts("begun");
        OK(pthread_barrier_init(&barrier, NULL, 2) || pthread_create(threads, NULL, call_later, &barrier));
        pthread_barrier_wait(&barrier);
        if (IS("no-heap")) step(0), OK(setrlimit(RLIMIT_DATA, &(struct rlimit){1, 1}));
        else OK(setrlimit(RLIMIT_AS, &(struct rlimit){1, 1}));
        for (size_t size = 1 << 20; IS("no-heap") && size; size /= 2) for (void *volatile block; (block = malloc(size));) {}
        if (IS("no-heap")) cuInit(2);
        pthread_barrier_wait(&barrier);
        OK(pthread_join(*threads, NULL));
    } else {
        return 2;
    }
    puts("done");
}
