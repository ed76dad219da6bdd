/* Looks up each name in a file in the real libcuda, and prints the export that each pointer is. */
#include "check.h"
#include <cuda.h>

int main(int argc, char **argv) {
    __typeof__(cuGetProcAddress) *get = dlsym(dlopen(argv[1], RTLD_NOW), "cuGetProcAddress_v2");
    FILE *names = fopen(argv[2], "r");
    for (char name[128]; fscanf(names, "%127s", name) == 1;)
        for (int i = 0; i < 6; i++) {
            void *function = NULL;
            Dl_info found;
            int version = (int[]){11080, 12090, 13020}[i / 2];
            get(name, &function, version, i % 2 ? CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM : 0, NULL);
            if (!function) continue;
            CHECK(dladdr(function, &found));
            printf("%s\n", found.dli_sname);
            /* These refuse before cuInit without looking at their arguments. */
            if (!strncmp(name, "cuCtx", 5) || !strncmp(name, "cuEvent", 7) || !strncmp(name, "cuMemcpyHtoD", 12))
                printf("called %s %d\n", found.dli_sname, ((int (*)())function)(0L, 0L, 0L, 0L, 0L, 0L, 0L, 0L, 0L));
        }
}
