//! The suite `kernels`: loading and launching code, the memory that it uses, and other libraries.

mod arguments;
mod compiling;
mod interop;
mod launches;
mod limits;
mod memory;
mod modules;
mod pool;
mod support;
mod textures;

cuda_safe_tests::suite![
    arguments, compiling, interop, launches, limits, memory, modules, pool, textures
];
