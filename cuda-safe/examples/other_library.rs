//! Lends buffers to another library, whose work is then ordered like ours. The raw driver plays that library.

use anyhow::{Result, ensure};
use cuda_safe::{Device, sys};

/// Stands for a function such as one of cuBLAS, which takes pointers and queues work on a stream.
///
/// # Safety
/// Both pointers must be to `len` elements in the current context, and `stream` must be of that context.
unsafe fn their_copy(
    to: *mut u32,
    from: *const u32,
    len: usize,
    stream: sys::CUstream,
) -> Result<()> {
    // SAFETY: the caller's promise is the same.
    let code = unsafe { sys::cuMemcpyDtoDAsync_v2(to as u64, from as u64, 4 * len, stream) }?;
    ensure!(code == sys::CUresult::CUDA_SUCCESS, "the copy gave {code}");
    Ok(())
}

/// Runs the example.
pub fn main() -> Result<()> {
    let context = Device::get(0)?.primary_context()?;
    let (ours, theirs) = (context.new_stream()?, context.new_stream()?);
    let mut input = ours.zeroed::<u32>(100)?;
    let mut output = ours.zeroed::<u32>(100)?;
    ours.fill(&mut input, 42)?;

    // Their stream first waits for the fill. One `?` is for `lend`, and one for their function.
    theirs.lend((&mut output, &input), |(to, from)| {
        // SAFETY: both hold 100 elements and are lent on this stream, whose context `lend` makes current.
        unsafe { their_copy(to, from, 100, theirs.as_raw()) }
    })??;

    // Our stream waits for their work in turn.
    assert_eq!(ours.download(&output)?, [42; 100]);
    println!("another library's copy ran between our fill and our download");
    Ok(())
}
