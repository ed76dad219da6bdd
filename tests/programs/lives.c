/* Threads, children and deaths. Each call carries a number, so that a test can account for all. */
#include "check.h"
#include <cuda.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>

static long count, rests;
static void call(long number) { OK(cuCtxSetLimit(CU_LIMIT_STACK_SIZE, number)); }

static void *work(void *done) {
    for (long i = 0; i < count; i++) {
        call(i);
        if (done) *(volatile long *)done = i + 1;
        if (rests && i % 64 == 0) usleep(500);
    }
    return NULL;
}

static void last_words(void *unused) { call(-1); }
static void *work_and_leave(void *key) { return pthread_setspecific(*(pthread_key_t *)key, key), work(NULL); }
static void block(void *unused) { raise(SIGKILL); }

static volatile int signals;
static void on_signal(int number) { signals++; }

static void *library(void) { return dlopen(NULL, RTLD_NOW); }
static void *look_up(void *unused) {
    for (void *all = library();;) dlsym(all, "puts"), dlsym(RTLD_NEXT, "cuInit");
    return NULL;
}

static void wait_for(pid_t child) {
    int status;
    CHECK(waitpid(child, &status, 0) == child && status == 0);
}

int main(int argc, char **argv) {
    pthread_t threads[4];
    count = argc > 2 ? atol(argv[2]) : 1;
    if (IS("count")) {
        work(NULL);
    } else if (IS("threads")) {
        for (int i = 0; i < 4; i++) OK(pthread_create(&threads[i], NULL, work, NULL));
        for (int i = 0; i < 4; i++) OK(pthread_join(threads[i], NULL));
    } else if (IS("short-lived")) {
        pthread_key_t key;
        call(0);
        OK(pthread_key_create(&key, last_words));
        for (int i = 0; i < 500; i++) OK(pthread_create(threads, NULL, work_and_leave, &key) || pthread_join(*threads, NULL));
    } else if (IS("children")) {
        call(1);
        OK(chdir("/"));
        for (int i = 2; i <= 4; i++) {
            pid_t child = i == 3 ? syscall(SYS_fork) : fork();
            if (child == 0 && i == 4) call(4), execl("/proc/self/exe", "app", "count", "1", NULL);
            if (child == 0) call(i), _exit(0);
            wait_for(child);
        }
        call(5);
    } else if (IS("killed-in-call")) {
        work(NULL);
        cuLaunchHostFunc(CU_STREAM_LEGACY, block, NULL);
    } else if (IS("until-killed")) {
        /* The file shows how many calls each thread has finished. With a count, they rest now and then. */
        int file = open("done", O_RDWR | O_CREAT, 0600);
        OK(ftruncate(file, 4096));
        long *done = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
        rests = argc > 2, count = 1L << 40;
        for (int i = 0; i < 3; i++) OK(pthread_create(&threads[i], NULL, work, &done[i * 8]));
        while (!*(volatile long *)done) sched_yield();
        printf("%d\n", getpid()), fflush(stdout), pause();
    } else if (IS("fail-first")) {
        cuInit(1);
        work(NULL);
    } else if (IS("reuse-descriptors")) {
        work(NULL);
        for (int fd = 3; fd < 1000; fd++) close(fd);
        int own = open("own", O_WRONLY | O_CREAT, 0600);
        for (int fd = 4; fd < 1000; fd++) dup2(own, fd);
        work(NULL);
    } else if (IS("replace-stderr")) {
        close(2);
        CHECK(open("own", O_WRONLY | O_CREAT, 0600) == 2);
        work(NULL);
    } else if (IS("no-descriptors")) {
        struct rlimit files;
        call(0);
        OK(getrlimit(RLIMIT_NOFILE, &files) || setrlimit(RLIMIT_NOFILE, &(struct rlimit){3, files.rlim_max}));
        work(NULL);
        OK(pthread_create(threads, NULL, work, NULL) || pthread_join(*threads, NULL));
        OK(setrlimit(RLIMIT_NOFILE, &files) || usleep(200000));
        call(-1);
    } else if (IS("count-signals")) {
        signal(SIGTERM, on_signal), signal(SIGHUP, on_signal);
        if (fork() == 0) _exit(kill(0, SIGTERM) || kill(0, SIGHUP));
        for (int i = 0; i < 20; i++) usleep(10000);
        printf("%d ", signals);
    } else if (IS("fork-during-lookups")) {
        OK(pthread_create(threads, NULL, look_up, NULL));
        for (int i = 0; i < count; i++) {
            pid_t child = fork();
            if (child == 0) alarm(20), call(i), _exit(!dlsym(library(), "cuInit"));
            wait_for(child);
        }
    } else {
        return 2;
    }
    puts("done");
}
