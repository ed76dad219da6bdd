/* With $TAIL set, each step is timed alone, and the figure is their 99.9th percentile. That is for one thread. */
#pragma once
#include <time.h>

static clockid_t timer_clock = CLOCK_MONOTONIC;
static double *samples;
static long sample_count;

static inline double now_ns(void) {
    struct timespec now;
    clock_gettime(timer_clock, &now);
    return now.tv_sec * 1e9 + now.tv_nsec;
}

/* Adds the time of so many steps to `elapsed`. */
#define TIME(steps, ...) { \
    if (getenv("TAIL")) samples = (double *)realloc(samples, (sample_count + (steps)) * sizeof *samples); \
    double start = now_ns(); \
    if (samples) for (long i = 0; i < (steps); i++) { double start = now_ns(); __VA_ARGS__; samples[sample_count++] = now_ns() - start; } \
    else for (long i = 0; i < (steps); i++) { __VA_ARGS__; } \
    elapsed += now_ns() - start; \
}

static inline int by_value(const void *a, const void *b) { return (*(double *)a > *(double *)b) - (*(double *)a < *(double *)b); }

static inline void print_time(double mean) {
    if (samples) qsort(samples, sample_count, sizeof *samples, by_value);
    printf("%f\n", samples ? samples[sample_count * 999 / 1000] : mean);
}

/* The N of a case that is named "CASE-N". */
#define SIZED(name) (strncmp(argv[1], name "-", sizeof name) ? 0 : atol(argv[1] + sizeof name))
