/* Reaches the driver by linking and by lookup, from two threads, and needs nothing but libc. */
#include <dlfcn.h>
#include <pthread.h>

int cuInit(unsigned);

static void *look_up(void *driver) {
    return ((int (*)(unsigned))dlsym(driver, "cuInit"))(2) ? driver : 0;
}

int main(void) {
    pthread_t thread;
    return cuInit(1) != 1 || pthread_create(&thread, 0, look_up, dlopen("libcuda.so.1", RTLD_NOW)) || pthread_join(thread, 0);
}
