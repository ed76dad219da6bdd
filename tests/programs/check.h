#pragma once
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define CHECK(condition) \
    ((condition) ? (void)0 : (fprintf(stderr, "%s:%d: not so: %s\n", __FILE__, __LINE__, #condition), exit(1)))
#define OK(call) CHECK((call) == 0)

/* A file's content, followed by a NUL. NULL if there is no such file. */
static inline char *read_file(const char *path, size_t *size) {
    FILE *file = fopen(path, "r");
    char *content = file ? (char *)calloc(1, 64 << 20) : NULL;
    if (file) *size = fread(content, 1, (64 << 20) - 1, file), fclose(file);
    return content;
}

static inline void write_file(const char *path, const void *content, size_t size) {
    FILE *file = fopen(path, "w");
    CHECK(file && fwrite(content, 1, size, file) == size && !fclose(file));
}

/* Whether the first argument names this scenario. */
#define IS(scenario) (strcmp(argv[1], scenario) == 0)
