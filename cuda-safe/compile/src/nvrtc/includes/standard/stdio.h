#pragma once
#include <cuda_safe/stddef.h>

namespace std {
using ::printf;
}
