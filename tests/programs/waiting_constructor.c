/* Its first GPU call is made while the dynamic linker's lock is held by another thread. */
#include "check.h"
#include <pthread.h>

int cuInit(unsigned);

static void *initialise(void *unused) { return OK(cuInit(0)), NULL; }

__attribute__((constructor)) static void start(void) {
    pthread_t thread;
    alarm(20);
    OK(pthread_create(&thread, NULL, initialise, NULL) || pthread_join(thread, NULL));
}
