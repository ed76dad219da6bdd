/* Fails and allocates from behind templates, inlining, the standard library, a coroutine and a small thread. */
#include <cuda.h>
#include <functional>
#include <pthread.h>
#include <ucontext.h>

namespace net {
template <typename T> struct Layer {
    __attribute__((always_inline)) int check() { return cuInit(sizeof(T)) + 1; } // inlined
    __attribute__((noinline)) int forward() { return check() + 1; } // forward
};
}

static volatile int sink;
static void allocate() {
    CUdeviceptr memory;
    sink = cuMemAlloc(&memory, 64); // allocate
}

int main() {
    static char stack[8 << 10];
    ucontext_t back, coroutine;
    pthread_t thread;
    pthread_attr_t small;
    pthread_attr_init(&small), pthread_attr_setstacksize(&small, 16 << 10);
    pthread_create(&thread, &small, [](void *) -> void * { return allocate(), nullptr; }, nullptr);
    pthread_join(thread, nullptr);
    getcontext(&coroutine);
    coroutine.uc_stack = {stack, 0, sizeof stack}, coroutine.uc_link = &back;
    makecontext(&coroutine, allocate, 0), swapcontext(&back, &coroutine);

    std::function<void()> *volatile step = new std::function<void()>([] { sink = net::Layer<float>().forward(); }); // lambda
    (*step)(); // main
    sink = cuCtxSetLimit(CU_LIMIT_STACK_SIZE, 1); // limit
}
