//! Handing lists of copies to the batch kernels.

use super::Kernels;
use crate::context::{Current, Extension, MemorySide};
use crate::copy::engine::bounce::Bounce;
use crate::copy::plan::kernel::{self as select, BATCH_PIECE, BoxPiece, Launch};
use crate::driver::call;
use crate::order::Queue;
use crate::sync::{Mutex, lock};
use crate::{Context, Result};
use std::collections::VecDeque;
use std::mem::{self, MaybeUninit};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{ptr, slice};

/// The size of a list, which the kernel reads in place. A longer batch takes several.
const LIST_BYTES: usize = 256 << 10;

/// A context has at most this many, and leaves further batches to the driver.
const MOST_LISTS: usize = 256;

/// With this many in flight on one stream, the host waits for the oldest of them, and leaves the rest to others.
const MOST_IN_FLIGHT: usize = 64;

/// The lists that no thread is filling, oldest first, each with the id of the stream that used it last.
#[derive(Default)]
struct Lists {
    all: Mutex<VecDeque<(u64, Bounce)>>,
    /// Goes round them, so that a stalled stream's list at the front does not hide the others.
    cursor: AtomicUsize,
}

impl Extension for Lists {
    fn trim(&self, side: MemorySide, _context: &Context, current: &Current) -> Result<()> {
        let mut lists = lock(&self.all);
        let (idle, busy): (Vec<_>, Vec<_>) = (lists.drain(..))
            .map(|(user, mut list)| {
                (
                    side == MemorySide::Host && list.is_idle(current),
                    user,
                    list,
                )
            })
            .partition(|(is_idle, ..)| *is_idle);
        lists.extend(busy.into_iter().map(|(_, user, list)| (user, list)));
        drop(lists);
        // SAFETY: their last work has finished, and they are of this context.
        unsafe { Bounce::release_all(idle.into_iter().map(|(.., list)| list), Some(current)) }
    }

    unsafe fn release(&mut self, current: Option<&Current>) -> Result<()> {
        // SAFETY: the caller's promise is the same.
        unsafe { Bounce::release_all(lock(&self.all).drain(..).map(|(_, list)| list), current) }
    }
}

impl Lists {
    /// It never waits for another stream, which may be stalled.
    fn take(&self, queue: &Queue<'_>) -> Option<Bounce> {
        let (stream, mut lists) = (queue.timeline().id(), lock(&self.all));
        let is_own = |(user, _): &(u64, Bounce)| *user == stream;
        let (count, own) = (lists.len(), lists.iter().position(is_own));
        let is_far_ahead = lists.iter().filter(|list| is_own(list)).count() >= MOST_IN_FLIGHT;
        // Only three are asked, so that a batch costs the same however far the GPU is behind.
        let next = self
            .cursor
            .fetch_add(1, Ordering::Relaxed)
            .checked_rem(count);
        let mut asked = [own, next.map(|_| 0), next].into_iter().flatten();
        let idle = asked.find(|&at| lists[at].1.is_idle(queue.current()));
        if let Some(at) = idle.or(own.filter(|_| is_far_ahead)) {
            return Some(lists.remove(at)?.1);
        }
        drop(lists);
        let new = (count < MOST_LISTS)
            .then(|| Bounce::new(queue.context(), LIST_BYTES, queue.current()))?;
        new.ok().or_else(|| {
            let mut lists = lock(&self.all);
            let oldest = lists.iter().position(is_own)?;
            Some(lists.remove(oldest)?.1)
        })
    }
}

/// Returns whether the stream has a list, or could be given one.
pub(in crate::copy) fn has_list(queue: &Queue<'_>) -> bool {
    let (lists, stream) = (queue.context().extension::<Lists>(), queue.timeline().id());
    let has_one = lock(&lists.all).iter().any(|(user, _)| *user == stream);
    has_one
        || (lists.take(queue))
            .map(|list| lock(&lists.all).push_back((stream, list)))
            .is_some()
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
        let mut list = lists.take(queue)?;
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
            lock(&lists.all).push_back((stream, list));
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
