#pragma once
#include <cuda_safe/stddef.h>

#define EXIT_SUCCESS 0
#define EXIT_FAILURE 1

namespace std {
using ::abs; using ::labs; using ::llabs; using ::malloc; using ::free;
}
