/* Lets a C, C++ or CUDA program talk to gputrace. Copy this file; there is nothing to link.
 * Without the tracer, and on a system that it does not run on, each call does nothing.
 * Like printf, these must not be called from a signal handler. */
#ifndef GPUTRACE_H
#define GPUTRACE_H

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#ifdef __cplusplus
#define GPUTRACE_DEFAULT_(value) = value
#else
#define GPUTRACE_DEFAULT_(value)
#endif

#ifdef __GNUC__
#define GPUTRACE_FUNCTION_ static __inline__ __attribute__((unused))
#define GPUTRACE_PRINTF_ __attribute__((format(printf, 3, 4)))
#else
#define GPUTRACE_FUNCTION_ static __inline
#define GPUTRACE_PRINTF_
#endif

typedef void (*gputrace_request_)(int what, const char *text, const char *file, int number);

GPUTRACE_FUNCTION_ gputrace_request_ gputrace_find_(void) {
    gputrace_request_ request = NULL;
#if defined(__GNUC__) && defined(__linux__) && defined(__x86_64__)
    /* Written in C, a weak reference is settled as NULL when a program is built without -fPIE. */
    __asm__(".weak gputrace_request\n\t"
            "{movq gputrace_request@GOTPCREL(%%rip), %0|mov %0, QWORD PTR [rip + gputrace_request@GOTPCREL]}"
            : "=r"(request));
#endif
    return request;
}

GPUTRACE_FUNCTION_ void gputrace_send_(int what, const char *text, int number) {
    gputrace_request_ request = gputrace_find_();
    if (request) request(what, text, NULL, number);
}

/* Prints the table of live memory and objects for a device, or with -1 for the current one. */
GPUTRACE_FUNCTION_ void gputrace_print_mem_info(const char *message, int device GPUTRACE_DEFAULT_(-1)) {
    gputrace_send_(1, message, device);
}

/* Writes a printf-style message into the trace, with this file and line. */
#define gputrace_log(...) gputrace_log_at(__FILE__, __LINE__, __VA_ARGS__)

GPUTRACE_FUNCTION_ GPUTRACE_PRINTF_ void gputrace_log_at(const char *file, int line, const char *format, ...) {
    gputrace_request_ request = gputrace_find_();
    char brief[256], *whole = NULL;
    va_list values;
    int length;
    if (!request) return;
    va_start(values, format);
    length = vsnprintf(brief, sizeof brief, format, values);
    va_end(values);
    if (length >= (int)sizeof brief && (whole = (char *)malloc((size_t)length + 1))) {
        va_start(values, format);
        vsnprintf(whole, (size_t)length + 1, format, values);
        va_end(values);
    }
    request(2, length < 0 ? format : whole ? whole : brief, file, line);
    free(whole);
}

/* Ranges nest, and end on the thread that began them. */
GPUTRACE_FUNCTION_ void gputrace_range_begin(const char *name) { gputrace_send_(3, name, 0); }
GPUTRACE_FUNCTION_ void gputrace_range_end(void) { gputrace_send_(4, NULL, 0); }

/* Silences the live log of the whole process. Objects are still tracked, and a recording keeps everything. */
GPUTRACE_FUNCTION_ void gputrace_pause(void) { gputrace_send_(5, NULL, 0); }
GPUTRACE_FUNCTION_ void gputrace_resume(void) { gputrace_send_(6, NULL, 0); }

#ifdef __cplusplus
/* A range that lasts as long as the variable. */
namespace {
struct gputrace_range {
    explicit gputrace_range(const char *name) { gputrace_range_begin(name); }
    ~gputrace_range() { gputrace_range_end(); }

  private:
    gputrace_range(const gputrace_range &);
    gputrace_range &operator=(const gputrace_range &);
};
}
#endif

#endif
