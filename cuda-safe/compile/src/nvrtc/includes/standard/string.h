#pragma once
#include <cuda_safe/stddef.h>

namespace std {
using ::memcpy; using ::memset;
}
