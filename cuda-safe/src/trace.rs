//! Seeing what overlapped, and why a stream waited.
//!
//! [`record`] traces a closure. To trace a whole program, unchanged, run it with `CUDA_SAFE_TRACE=trace.json`.
//!
//! ```
//! # cuda_safe_sim::install();
//! let context = cuda_safe::Device::get(0)?.primary_context()?;
//! let (compute, output) = (context.new_stream()?, context.new_stream()?);
//! let (mut field, mut snapshot) = (compute.zeroed::<f32>(4096)?, output.zeroed::<f32>(64)?);
//! compute.set_name("compute");
//! output.set_name("output");
//! field.set_name("field");
//!
//! let (trace, queued) = cuda_safe::trace::record(|| {
//!     compute.fill(&mut field, 1.0)?;
//!     output.copy(&mut snapshot, field.region(..64)?)
//! });
//! queued?;
//! println!("{trace}");
//! assert!(trace.explain(&trace.waits()[0]).contains("for a fill on `compute`, which wrote `field[0..4096]`"));
//! # Ok::<(), cuda_safe::Error>(())
//! ```

#[doc(inline)]
pub use cuda_safe_trace::{Access, Cause, Kind, LIMIT, Operation, StreamName, Trace, Wait, Waiter};

/// Runs `work`, and returns all that any thread has queued meanwhile, in any context, up to [`LIMIT`].
///
/// It then waits for those operations, to read their times. Traces may nest and overlap.
pub fn record<R>(work: impl FnOnce() -> R) -> (Trace, R) {
    record_up_to(LIMIT, work)
}

/// Like [`record`], and keeps only the first `limit` operations and waits.
pub fn record_up_to<R>(limit: usize, work: impl FnOnce() -> R) -> (Trace, R) {
    let session = cuda_safe_trace::record::Session::begin(limit, crate::sync::forked);
    let result = work();
    (session.finish(None), result)
}
