/* What the table covers of NVRTC and nvJitLink. */
#define NVJITLINK_NO_INLINE
#include <nvrtc.h>
#if __has_include(<nvJitLink.h>)
#include <nvJitLink.h>
#endif
