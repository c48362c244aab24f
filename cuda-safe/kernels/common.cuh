// What all built-in kernels share. Each `.cu` file here is a module, which is loaded when one of its
// kernels is first needed. `plan/src/copy/kernel` chooses among them and fills in their arguments.
// After a change, run `cargo xtask kernels` to regenerate the `.ptx` files.
//
// No kernel reads or writes a byte outside its views. Addresses and strides are unsigned, so a
// negative stride works by wrapping.

#pragma once

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef ulonglong2 u128;

template <class T> __device__ T &at(u64 address) { return *(T *)__cvta_global_to_generic(address); }
