/* Calls every function with bad pointers, huge counts and odd strings. The driver refuses all, and reads nothing. */
#include "check.h"
#include <sys/mman.h>

#define SIX(at) words[at], words[at + 1], words[at + 2], words[at + 3], words[at + 4], words[at + 5]

int main(void) {
    char *pages = mmap(NULL, 4 * 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), *guard = pages + 2 * 4096, name[99];
    memset(pages, 0xfe, 2 * 4096), strcpy(pages, "\xff\xc3\n\033[2J");
    for (int i = 2; i < 512; i++) ((char **)pages)[i] = i % 2 ? guard - 3 : pages;
    OK(mprotect(guard, 4096, PROT_NONE) || munmap(guard + 4096, 4096));
    long bad[] = {0, 1, 3, 8, -1, 1L << 40, 0x7fffffff, (long)pages, (long)pages + 16, (long)guard - 3, (long)guard - 8, (long)guard, (long)guard + 4096};
    const int kinds = sizeof bad / sizeof *bad;
    FILE *list = fopen("functions", "r");
    for (int status_at, status; fscanf(list, "%98s %d", name, &status_at) == 2; puts(name)) {
        for (int round = 0; round < 2 * kinds; round++) {
            long words[24];
            for (int i = 0; i < 24; i++) words[i] = bad[round < kinds ? round : rand() % kinds];
            if (status_at >= 0) words[status_at] = (long)&status;
            status = 0;
            int result = ((int (*)())dlsym(RTLD_DEFAULT, name))(SIX(0), SIX(6), SIX(12), SIX(18));
            printf("%d/%d ", result, status);
        }
    }
    return 0;
}
