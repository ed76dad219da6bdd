/* Ways to reach a driver from a program that is not linked to one. */
#include "check.h"
#include <errno.h>
#include <stdint.h>

typedef int (*Query)(int *);
typedef int (*GetProc)(const char *, void *, int, uint64_t, int *);

extern int cuInit(unsigned) __attribute__((weak));
extern void *clCreateBuffer(void *, uint64_t, size_t, void *, int *) __attribute__((weak));

static void *open_library(const char *path, int flags) {
    void *library = dlopen(path, flags);
    CHECK(library);
    return library;
}

static void ask(Query query) {
    int answer = 0;
    errno = EDOM;
    OK(query(&answer));
    CHECK(errno == EDOM);
    printf("%d\n", answer);
}

int main(int argc, char **argv) {
    if (IS("dlsym")) {
        void *cuda = open_library("libcuda.so.1", RTLD_NOW);
        Query version = dlsym(cuda, "cuDriverGetVersion");
        CHECK(!dlerror() && version == dlsym(cuda, "cuDriverGetVersion"));
        ask(version);
        printf("%d\n", ((int (*)(int))dlsym(cuda, "cuUndescribed"))(40));
        CHECK(!dlsym(cuda, "cuMemcpyAtoA_v2") && strstr(dlerror(), "cuMemcpyAtoA_v2"));
        Dl_info found;
        CHECK(dladdr(version, &found));
        printf("%s %s\n", found.dli_fname, found.dli_sname);
    } else if (IS("proc-address")) {
        GetProc get = dlsym(open_library("libcuda.so.1", RTLD_NOW), "cuGetProcAddress_v2");
        Query query;
        OK(get("cuGetProcAddress", &get, 13000, 0, NULL));
        for (int version = 12000; version <= 13000; version += 1000) {
            OK(get("cuCtxGetDevice", &query, version, 0, NULL));
            ask(query);
        }
        OK(get("", &query, 13000, 0, NULL));
        CHECK(!query);
        OK(get("cuFromTheFuture", &query, 13000, 0, NULL));
        printf("%d\n", query(NULL));
    } else if (IS("probe")) {
        void *scopes[] = {RTLD_DEFAULT, RTLD_NEXT, open_library(NULL, RTLD_NOW)};
        for (int i = 0; i < 3; i++) {
            CHECK(!dlsym(scopes[i], "cuInit") && strstr(dlerror(), "cuInit"));
            CHECK(!dlsym(scopes[i], "clSVMAlloc") && dlsym(scopes[i], "puts") && !dlerror());
        }
        open_library("libcuda.so.1", RTLD_NOW | RTLD_GLOBAL);
        for (int i = 0; i < 3; i++) ask(dlsym(scopes[i], "cuDriverGetVersion"));
    } else if (IS("weak")) {
        int status = 0;
        printf("%d ", cuInit(0));
        printf("%p ", clCreateBuffer(NULL, 0, 0, NULL, &status));
        printf("%d\n", status);
    } else if (IS("open")) {
        open_library(argv[2], RTLD_NOW);
    } else {
        /* Each further argument is a plugin. `reload` unloads each before the next. */
        void *plugins[8];
        for (int i = 2; i < argc; i++) {
            plugins[i] = open_library(argv[i], (IS("lazy") ? RTLD_LAZY : RTLD_NOW) | (IS("global") ? RTLD_GLOBAL : 0));
            if (IS("reload")) ask(dlsym(plugins[i], "plain_call")), dlclose(plugins[i]);
        }
        for (int i = argc - 1; i >= 2 && !IS("reload"); i--) {
            ask(dlsym(plugins[i], "tail_call"));
            ask(((Query (*)(void))dlsym(plugins[i], "pointer"))());
            ask(dlsym(plugins[i], "plain_call"));
            ask(dlsym(plugins[i], "default_lookup"));
        }
    }
}
