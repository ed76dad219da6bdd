/* Compiles with the real NVRTC and links with the real nvJitLink, and ignores a failed build. */
#include "check.h"
#include <nvJitLink.h>
#include <nvrtc.h>

int main(void) {
    nvrtcProgram program;
    const char *architecture = "-arch=compute_90";
    OK(nvrtcCreateProgram(&program, "__global__ void broken() {\n    undeclared = 1;\n}\n", "broken.cu", 0, NULL, NULL));
    printf("%s\n", nvrtcGetErrorString(nvrtcCompileProgram(program, 1, &architecture)));
    OK(nvrtcDestroyProgram(&program));

    const char *source = "#include \"one.h\"\ntemplate <class T> __global__ void fill(T *data) { *data = ONE; }\n";
    OK(nvrtcCreateProgram(&program, source, "fill.cu", 1, (const char *[]){"#define ONE 1\n"}, (const char *[]){"one.h"}));
    OK(nvrtcAddNameExpression(program, "fill<float>"));
    OK(nvrtcCompileProgram(program, 1, &architecture));
    static char ptx[1 << 16];
    OK(nvrtcGetPTX(program, ptx));

    nvJitLinkHandle link;
    size_t size;
    OK(nvJitLinkCreate(&link, 1, (const char *[]){"-arch=sm_90"}));
    OK(nvJitLinkAddData(link, NVJITLINK_INPUT_PTX, ptx, strlen(ptx) + 1, "fill.ptx"));
    OK(nvJitLinkComplete(link));
    OK(nvJitLinkGetLinkedCubinSize(link, &size));
    printf("%zu\n", size);
    OK(nvJitLinkDestroy(&link));
}
