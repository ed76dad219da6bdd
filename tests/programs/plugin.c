/* A library that is linked to a driver, as a Python extension is. */
#include "check.h"

#ifdef NVRTC
int nvrtcVersion(int *, int *);
#define FUNCTION nvrtcVersion
#define CALL(function, answer) function(answer, &minor)
static int minor;
#else
int cuDriverGetVersion(int *);
#define FUNCTION cuDriverGetVersion
#define CALL(function, answer) function(answer)
#endif
#define NAME(function) QUOTE(function)
#define QUOTE(function) #function

static __typeof__(FUNCTION) *volatile taken;

int tail_call(int *answer) { return CALL(FUNCTION, answer); }
int plain_call(int *answer) { return -CALL(FUNCTION, answer); }

static int through_pointer(int *answer) { return CALL(taken, answer); }
void *pointer(void) { return taken = FUNCTION, through_pointer; }

int default_lookup(int *answer) {
    CHECK(dlsym(RTLD_DEFAULT, "plain_call"));
    taken = dlsym(RTLD_DEFAULT, NAME(FUNCTION));
    return -CALL(taken, answer);
}

/* This runs before any dlsym can. */
__attribute__((constructor)) static void start(void) {
    int answer;
    OK(plain_call(&answer));
    printf("constructor %d\n", answer);
}
