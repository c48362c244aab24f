#pragma once
#include <__cuda_safe/stddef.h>

#define EXIT_SUCCESS 0
#define EXIT_FAILURE 1

// Not in the standard, but the C library of Linux has them, and many kernels rely on that.
#ifndef ushort
typedef unsigned short ushort;
#endif
#ifndef uint
typedef unsigned int uint;
#endif
#ifndef ulong
typedef unsigned long ulong;
#endif

namespace std {
using ::abs; using ::labs; using ::llabs; using ::malloc; using ::free;
}
