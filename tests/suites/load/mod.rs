//! The suite `load`: the shapes of a server's work. It counts calls, threads and bytes, and never takes a time.

mod graphs;
mod pools;
mod report;
mod requests;
mod server;
mod shortage;

cuda_safe_tests::suite![graphs, pools, report, requests, shortage];

const MIB: usize = 1 << 20;

/// Allocates without writing, which on the simulator costs the host no memory.
fn reserve(
    stream: &cuda_safe::Stream,
    bytes: usize,
) -> cuda_safe::Result<cuda_safe::DeviceBuffer<u8>> {
    // SAFETY: the tests read only what they have written.
    unsafe { stream.uninit(bytes) }
}
