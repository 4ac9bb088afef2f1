// nvcc reads this in place of glibc's header of the same name, which <math.h> includes once for
// each floating type. glibc 2.41 and later declare C23's sinpi, cospi and rsqrt there as noexcept.
// Before CUDA 13.2, nvcc's own declarations of them differ, and nothing compiles. The kernels use
// none of C23's functions, so this leaves them out.
#pragma GCC system_header
#pragma push_macro("__GLIBC_USE_IEC_60559_FUNCS_EXT_C23")
#undef __GLIBC_USE_IEC_60559_FUNCS_EXT_C23
#define __GLIBC_USE_IEC_60559_FUNCS_EXT_C23 0
#include_next <bits/mathcalls.h>
#pragma pop_macro("__GLIBC_USE_IEC_60559_FUNCS_EXT_C23")
