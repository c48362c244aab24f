//! Handing lists of copies to the batch kernels.

use super::Kernels;
use crate::Result;
use crate::context::{Current, Extension};
use crate::copy::engine::bounce::Bounce;
use crate::copy::plan::kernel::{self as select, BATCH_PIECE, BoxPiece, Launch};
use crate::driver::call;
use crate::order::Queue;
use crate::sync::{Mutex, lock};
use std::collections::VecDeque;
use std::mem::{self, MaybeUninit};
use std::{ptr, slice};

/// The size of a list, which the kernel reads in place. A longer batch takes several.
const LIST_BYTES: usize = 256 << 10;

/// With this many in flight on one stream, the host waits for the oldest of them.
const MOST_LISTS: usize = 64;

/// The lists that no thread is filling, oldest first, each with the id of the stream that used it last.
#[derive(Default)]
struct Lists(Mutex<VecDeque<(u64, Bounce)>>);

impl Extension for Lists {
    unsafe fn release(&mut self, current: Option<&Current>) -> Result<()> {
        // SAFETY: the caller's promise is the same.
        unsafe { Bounce::release_all(lock(&self.0).drain(..).map(|(_, list)| list), current) }
    }
}

impl Lists {
    /// It never waits for another stream, which may be stalled.
    fn take(&self, stream: u64, current: &Current) -> Result<Bounce> {
        let mut lists = lock(&self.0);
        let own = lists.iter().filter(|(user, _)| *user == stream).count();
        // Each stream's lists become idle in order, so only its oldest is worth asking about.
        let mut asked = Vec::new();
        let reusable = lists.iter_mut().position(|(user, list)| {
            let is_oldest = !asked.contains(user);
            asked.extend(is_oldest.then_some(*user));
            is_oldest && ((*user == stream && own >= MOST_LISTS) || list.is_idle(current))
        });
        let found = reusable.and_then(|at| lists.remove(at));
        drop(lists);
        if let Some((_, list)) = found {
            return Ok(list);
        }
        Bounce::new(LIST_BYTES, current).or_else(|error| {
            let mut lists = lock(&self.0);
            let oldest = lists.iter().position(|(user, _)| *user == stream);
            Ok(oldest.and_then(|at| lists.remove(at)).ok_or(error)?.1)
        })
    }
}

/// Returns whether the stream has a list, or could be given one.
pub(in crate::copy) fn has_list(queue: &Queue<'_>) -> bool {
    let (lists, stream) = (queue.context().extension::<Lists>(), queue.timeline().id());
    let has_one = lock(&lists.0).iter().any(|(user, _)| *user == stream);
    has_one
        || (lists.take(stream, queue.current()))
            .map(|list| lock(&lists.0).push_back((stream, list)))
            .is_ok()
}

impl Kernels {
    /// Queues flat copies of `[dst, src, bytes]` that do not depend on each other.
    pub(in crate::copy) fn batch(
        &self,
        queue: &Queue<'_>,
        copies: &[[u64; 3]],
        in_flight: Option<usize>,
    ) -> Result<()> {
        // The copies that remain, and how much of the first is done.
        let (mut copies, mut done) = (copies, 0);
        while !copies.is_empty() {
            let fill = |entries: &mut [MaybeUninit<[u64; 3]>], list| {
                let (mut count, mut total) = (0, 0);
                while let ([[dst, src, bytes], later @ ..], Some(entry)) =
                    (copies, entries.get_mut(count))
                {
                    let piece = (bytes - done).min(BATCH_PIECE as u64);
                    entry.write([dst + done, src + done, piece]);
                    (count, total, done) = (count + 1, total + piece as usize, done + piece);
                    if done == *bytes {
                        (copies, done) = (later, 0);
                    }
                }
                select::batch(list, count, total, in_flight, self.multiprocessors())
            };
            match self.send_list(queue, fill) {
                Some(queued) => queued?,
                None => return one_by_one(queue, (copies, done)),
            }
        }
        Ok(())
    }

    /// Queues pieces of boxes that do not depend on each other. `None` means that no memory could be
    /// pinned for a list, and that some of them may have been queued.
    pub(in crate::copy) fn batch_boxes(
        &self,
        queue: &Queue<'_>,
        pieces: impl Iterator<Item = BoxPiece>,
    ) -> Option<Result<()>> {
        let mut pieces = pieces.peekable();
        while pieces.peek().is_some() {
            let fill = |entries: &mut [MaybeUninit<BoxPiece>], list| {
                let written = entries
                    .iter_mut()
                    .zip(&mut pieces)
                    .map(|(entry, piece)| entry.write(piece));
                select::batch_boxes(list, written.count())
            };
            if let failed @ Err(_) = self.send_list(queue, fill)? {
                return Some(failed);
            }
        }
        Some(Ok(()))
    }

    /// Has `fill` write a list, whose address for kernels it is given, and queues the launch that it
    /// returns. `None` means that there is no list.
    fn send_list<T>(
        &self,
        queue: &Queue<'_>,
        fill: impl FnOnce(&mut [MaybeUninit<T>], u64) -> Launch,
    ) -> Option<Result<()>> {
        let (lists, stream) = (queue.context().extension::<Lists>(), queue.timeline().id());
        let mut list = lists.take(stream, queue.current()).ok()?;
        let queued = list.wait(queue.current()).and_then(|()| {
            let first = ptr::with_exposed_provenance_mut(list.pages.address() as usize);
            // SAFETY: the pages are aligned and this long, and neither the GPU nor another thread has them.
            let entries = unsafe { slice::from_raw_parts_mut(first, LIST_BYTES / size_of::<T>()) };
            let launch = fill(entries, list.pages.for_kernel);
            super::trace(launch.kernel);
            self.launch(queue.raw(), launch)?;
            // SAFETY: the queue's stream is alive, and the list is from its context.
            unsafe { list.used_on(queue.raw(), queue.current()) }
        });
        if !list.is_lost() {
            lock(&lists.0).push_back((stream, list));
        }
        Some(queued)
    }
}

/// Leaves the rest to the driver, when no memory can be pinned for a list.
fn one_by_one(queue: &Queue<'_>, (copies, mut done): (&[[u64; 3]], u64)) -> Result<()> {
    copies.iter().try_for_each(|&[dst, src, bytes]| {
        let done = mem::take(&mut done);
        // SAFETY: it is the rest of a claimed copy, and the driver tells each side's kind by its address.
        unsafe {
            call!(cuMemcpyAsync(
                dst + done,
                src + done,
                (bytes - done) as usize,
                queue.raw()
            ))
        }
    })
}
