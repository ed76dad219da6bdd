/* Uses all of gputrace.h. It is valid C and C++, and needs only the fake driver. */
#include <cuda.h>
#include <gputrace.h>

int main(void) {
    CUdeviceptr shown, hidden;
    gputrace_range_begin("step");
    cuMemAlloc(&shown, 1024);
    gputrace_log("loss %.1f at step %d\nand more", 0.5, 3);
    gputrace_pause();
    cuMemAlloc(&hidden, 2048);
    cuInit(1);
    gputrace_resume();
    gputrace_print_mem_info("after the step", -1);
    gputrace_range_end();
    gputrace_log("%300s", "long");
    cuMemFree(shown);
    return cuMemFree(hidden);
}
