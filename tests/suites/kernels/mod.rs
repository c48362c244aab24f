//! The suite `kernels`: loading and launching code, the memory that it uses, and other libraries.

mod arguments;
mod caching;
mod checking;
mod compiling;
mod described;
mod including;
mod interop;
mod launches;
mod limits;
mod linking;
mod memory;
mod modules;
mod naming;
mod pinned_pool;
mod pool;
mod simulating;
mod standard_headers;
mod support;
mod tensor_maps;
mod tensors;
mod textures;
mod traits;
mod writes;

cuda_safe_tests::suite![
    arguments,
    caching,
    checking,
    compiling,
    described,
    including,
    interop,
    launches,
    limits,
    linking,
    memory,
    modules,
    naming,
    pinned_pool,
    pool,
    simulating,
    standard_headers,
    tensor_maps,
    tensors,
    textures,
    traits,
    writes
];
