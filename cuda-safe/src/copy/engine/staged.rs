//! Large copies of ordinary host memory, through pinned buffers on a few threads.
//!
//! The driver does the same on one thread, and that thread's `memcpy` is what limits it.

use super::bounce::Bounce;
use super::kernel::{self, Kernels};
use super::{driver, host};
use crate::context::{Current, Extension};
use crate::copy::plan::{self, Chunks, Residence};
use crate::copy::transfer::Transfer;
use crate::driver::Handle;
use crate::driver::scope::report;
use crate::layout::Geometry;
use crate::memory::Memory;
use crate::order::{Queue, StreamKind};
use crate::sync::{Mutex, lock, try_lock};
use crate::{Context, Result};
use cuda_sys::CUstream_st;
use std::num::NonZero;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{mem, thread};

const MOST_THREADS: usize = 8;

/// The size of a buffer. Each thread has two, so that it fills one while the GPU empties the other.
const CHUNK: usize = 2 << 20;

/// A chunk below this size spends more on its driver calls than on its bytes.
const SMALLEST_CHUNK: usize = 256 << 10;

/// A thread is worth starting for this many bytes.
const PER_THREAD: usize = 2 << 20;

struct Staging {
    limit: AtomicUsize,
    cores: OnceLock<usize>,
    buffers: Mutex<Vec<Bounce>>,
}

impl Default for Staging {
    fn default() -> Self {
        Self {
            limit: AtomicUsize::new(MOST_THREADS),
            cores: OnceLock::new(),
            buffers: Mutex::default(),
        }
    }
}

impl Extension for Staging {
    unsafe fn release(&mut self, current: Option<&Current>) -> Result<()> {
        // SAFETY: the caller's promise is the same.
        unsafe { Bounce::release_all(lock(&self.buffers).drain(..), current) }
    }
}

impl Context {
    /// Returns how many threads a large copy of ordinary host memory may use, the caller's included:
    /// at most 8, and never more than the cores. Each keeps 4 MiB of pinned memory from its first use.
    pub fn staging_threads(&self) -> usize {
        let staging = self.extension::<Staging>();
        let cores = staging
            .cores
            .get_or_init(|| thread::available_parallelism().map_or(1, NonZero::get));
        staging.limit.load(Ordering::Relaxed).min(*cores)
    }

    /// Limits the [`staging_threads`](Self::staging_threads), and frees the pinned memory of the
    /// others. With 0, all such copies are left to the driver.
    ///
    /// # Errors
    /// [`Error::Capture`](crate::Error::Capture) inside a capture.
    pub fn set_staging_threads(&self, threads: usize) -> Result<()> {
        let current = self.enter()?;
        let _quiet = self.may_synchronize()?;
        let (staging, threads) = (self.extension::<Staging>(), threads.min(MOST_THREADS));
        let mut buffers = lock(&staging.buffers);
        staging.limit.store(threads, Ordering::Relaxed);
        let kept = buffers.len().min(2 * threads);
        // SAFETY: a staged copy finishes its work before it gives up the lock.
        unsafe { Bounce::release_all(buffers.drain(kept..), Some(&current)) }
    }
}

/// Runs the copy to its end. `None` means that it could not start.
pub(in crate::copy) fn copy(queue: &Queue<'_>, transfer: &Transfer<'_>) -> Option<Result<()>> {
    let context = queue.context();
    // Another thread's copy may be stuck behind a long kernel, so this one does not wait for it.
    let mut buffers = try_lock(&context.extension::<Staging>().buffers)?;
    let bytes = transfer.geometry.bytes();
    // The per-thread stream would be another stream on each helper.
    let most = if queue.timeline().kind() == StreamKind::PerThread {
        1
    } else {
        bytes.div_ceil(PER_THREAD)
    };
    let wanted = context.staging_threads().min(most);
    while buffers.len() < 2 * wanted {
        match Bounce::new(CHUNK, queue.current()) {
            Ok(buffer) => buffers.push(buffer),
            Err(error) => {
                report!(Debug, "could not set up a staging buffer: {error}");
                break;
            }
        }
    }
    let threads = NonZero::new(wanted.min(buffers.len() / 2))?.get();

    let is_upload = matches!(transfer.src, Memory::Host);
    let chunk = (bytes / (2 * threads))
        .next_multiple_of(4096)
        .clamp(SMALLEST_CHUNK, CHUNK);
    let chunks = Chunks::new(&transfer.geometry, chunk, |axis| {
        if is_upload { axis.2 } else { axis.1 }
    });
    // No chunk is larger than the first. Loading may log, which the helpers must not.
    let legs = chunks.get(0, buffers[0].pages.address());
    let geometry = if is_upload { legs.1 } else { legs.0 };
    let by_kernel = is_for_kernel(
        context,
        &Transfer {
            geometry,
            ..*transfer
        },
        is_upload,
    );
    let job = Job {
        kernels: by_kernel.then(|| kernel::load(queue)).flatten(),
        context,
        stream: Handle(queue.raw()),
        transfer,
        chunks,
        is_upload,
        next: AtomicUsize::new(0),
    };
    let mut pairs = buffers.as_chunks_mut::<2>().0.iter_mut().take(threads);
    let own = pairs.next()?;
    let moved = thread::scope(|scope| {
        let job = &job;
        // A helper that cannot start leaves its chunks to the others.
        let spawn = |pair| {
            thread::Builder::new()
                .name("cuda-safe-stage".into())
                .spawn_scoped(scope, move || job.work(pair))
                .ok()
        };
        let helpers: Vec<_> = pairs.filter_map(spawn).collect();
        let joined = |helper: thread::ScopedJoinHandle<'_, _>| {
            helper
                .join()
                .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        };
        let outcome = job.work(own);
        helpers.into_iter().map(joined).fold(outcome, Result::and)
    });
    let drained = queue.drain();
    // Dropping one leaks it.
    buffers.retain(|buffer| drained.is_ok() && !buffer.is_lost());
    Some(moved.and(drained))
}

/// Returns whether a leg between a buffer and the device is faster by a kernel.
fn is_for_kernel(context: &Context, leg: &Transfer<'_>, is_upload: bool) -> bool {
    let Geometry {
        dst,
        src,
        width,
        axes,
    } = &leg.geometry;
    let (to, from) = match is_upload {
        true => (Residence::Device, Residence::Pinned),
        false => (Residence::Pinned, Residence::Device),
    };
    plan::beats_driver(*dst, *src, *width, axes, to, from)
        || driver::pieces(context, leg).count() > 1
}

struct Job<'a> {
    kernels: Option<&'a Kernels>,
    context: &'a Context,
    stream: Handle<CUstream_st>,
    transfer: &'a Transfer<'a>,
    chunks: Chunks,
    is_upload: bool,
    next: AtomicUsize,
}

impl Job<'_> {
    /// Takes chunks until there are none, or until any thread fails.
    fn work(&self, pair: &mut [Bounce; 2]) -> Result<()> {
        let moved = self
            .context
            .enter()
            .and_then(|current| self.move_chunks(pair, &current));
        moved.inspect_err(|_| self.next.store(self.chunks.count(), Ordering::Relaxed))
    }

    fn move_chunks(&self, [first, second]: &mut [Bounce; 2], current: &Current) -> Result<()> {
        // Each buffer, with the leg that the CPU has yet to do once the GPU has filled it.
        let (mut now, mut then) = ((first, None), (second, None));
        loop {
            self.finish(&mut now, current)?;
            let index = self.next.fetch_add(1, Ordering::Relaxed);
            if index >= self.chunks.count() {
                return if then.1.is_some() {
                    self.finish(&mut then, current)
                } else {
                    Ok(())
                };
            }
            let (inward, outward) = self.chunks.get(index, now.0.pages.address());
            if self.is_upload {
                // SAFETY: the source is borrowed for the call, and `finish` has left the buffer idle.
                unsafe { host::copy(&inward) };
                self.queue_leg(now.0, outward, current)?;
            } else {
                self.queue_leg(now.0, inward, current)?;
                now.1 = Some(outward);
            }
            mem::swap(&mut now, &mut then);
        }
    }

    fn finish(
        &self,
        (buffer, leg): &mut (&mut Bounce, Option<Geometry>),
        current: &Current,
    ) -> Result<()> {
        buffer.wait(current)?;
        if let Some(leg) = leg.take() {
            // SAFETY: the GPU has filled the buffer, and no other thread has this part of the destination.
            unsafe { host::copy_past_cache(&leg) };
        }
        Ok(())
    }

    /// Queues the leg between a buffer and the device.
    fn queue_leg(&self, buffer: &mut Bounce, geometry: Geometry, current: &Current) -> Result<()> {
        // To the driver, the buffer is host memory like the slice that it stands in for.
        let mut leg = Transfer {
            geometry,
            ..*self.transfer
        };
        let queued = match self
            .kernels
            .filter(|_| is_for_kernel(self.context, &leg, self.is_upload))
        {
            None => driver::copy(self.context, self.stream.0, &leg),
            Some(kernels) => {
                let host = if self.is_upload {
                    &mut leg.geometry.src
                } else {
                    &mut leg.geometry.dst
                };
                *host =
                    host.wrapping_add(buffer.pages.for_kernel.wrapping_sub(buffer.pages.address()));
                kernels.copy(self.stream.0, &leg)
            }
        };
        // SAFETY: the caller of `copy` is using the stream, and the buffer is from its context.
        queued.and(unsafe { buffer.used_on(self.stream.0, current) })
    }
}
