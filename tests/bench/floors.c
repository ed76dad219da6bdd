/* floors CASE THREADS COUNT: prints the nanoseconds of what no tracer can do without. */
#include "../programs/check.h"
#include "timer.h"
#include <fcntl.h>
#include <sys/stat.h>
#include <x86intrin.h>

int main(int argc, char **argv) {
    static char buffer[1 << 17];
    long count = atol(argv[3]), used = 0;
    int file = open("out/floor", O_WRONLY | O_CREAT | O_APPEND, 0600);
    struct statx found;
    double elapsed = 0;
    if (IS("clock")) TIME(count, *(volatile long *)buffer = __rdtsc() - __rdtsc())
    if (IS("record")) TIME(count,
        long words[] = {__rdtsc(), i, __rdtsc()};
        memcpy(buffer + used, words, sizeof words);
        if ((used += 19) > 96000) CHECK(write(file, buffer, used) == used), used = 0)
    if (IS("write")) TIME(count, CHECK(write(file, buffer, 130) == 130))
    if (IS("identity")) TIME(count, OK(statx(file, "", AT_EMPTY_PATH, STATX_INO | STATX_TYPE, &found)))
    print_time(elapsed / count);
}
