#define CUDA_SAFE_UNCHECKED
#include "checked.cu"
