// NVRTC has size_t, ptrdiff_t and NULL built in.
#pragma once

#define offsetof(type, member) ((size_t)__INTADDR__(&((type*)0)->member))

typedef long double max_align_t;
typedef decltype(nullptr) nullptr_t;

namespace std {
using ::size_t; using ::ptrdiff_t; using ::max_align_t; using ::nullptr_t;
}
