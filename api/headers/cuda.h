/* What the table covers of the CUDA driver API. The define reveals every ABI of each call. */
#define __CUDA_API_VERSION_INTERNAL
#include <cuda.h>
#include <cudaEGL.h>
#include <cudaGL.h>
#include <vdpau/vdpau.h>

#include <cudaVDPAU.h>
#if __has_include(<cudaProfiler.h>)
#include <cudaProfiler.h>
#endif
