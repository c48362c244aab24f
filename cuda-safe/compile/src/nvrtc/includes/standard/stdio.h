#pragma once
#include <__cuda_safe/stddef.h>

namespace std {
using ::printf;
}
