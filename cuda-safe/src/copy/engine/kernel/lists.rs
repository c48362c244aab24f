//! Handing a list of flat copies to the batch kernel.

use super::Kernels;
use crate::Result;
use crate::context::{Current, Extension};
use crate::copy::engine::bounce::Bounce;
use crate::copy::plan::kernel::{self as select, BATCH_PIECE};
use crate::driver::call;
use crate::order::Queue;
use crate::sync::{Mutex, lock};
use std::collections::VecDeque;
use std::{mem, ptr, slice};

/// The size of a list, which the kernel reads in place. A longer batch takes several.
const LIST_BYTES: usize = 256 << 10;
const ENTRIES: usize = LIST_BYTES / size_of::<[u64; 3]>();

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
        found.map_or_else(|| Bounce::new(LIST_BYTES, current), |(_, list)| Ok(list))
    }
}

impl Kernels {
    /// Queues flat copies of `[dst, src, bytes]` that do not depend on each other.
    pub(in crate::copy) fn batch(
        &self,
        queue: &Queue<'_>,
        copies: &[[u64; 3]],
        in_flight: Option<usize>,
    ) -> Result<()> {
        let lists = queue.context().extension::<Lists>();
        // The copies that remain, and how much of the first is done.
        let mut rest = (copies, 0);
        while !rest.0.is_empty() {
            let Ok(mut list) = lists.take(queue.timeline().id(), queue.current()) else {
                return one_by_one(queue, rest);
            };
            let queued = self.send_list(queue, &mut list, &mut rest, in_flight);
            if !list.is_lost() {
                lock(&lists.0).push_back((queue.timeline().id(), list));
            }
            queued?;
        }
        Ok(())
    }

    fn send_list(
        &self,
        queue: &Queue<'_>,
        list: &mut Bounce,
        (copies, done): &mut (&[[u64; 3]], u64),
        in_flight: Option<usize>,
    ) -> Result<()> {
        list.wait(queue.current())?;
        let first = ptr::with_exposed_provenance_mut::<[u64; 3]>(list.pages.address() as usize);
        // SAFETY: the pages are aligned, initialized and this long, and neither the GPU nor another thread has them.
        let entries = unsafe { slice::from_raw_parts_mut(first, ENTRIES) };
        let (mut count, mut total) = (0, 0);
        while let ([[dst, src, bytes], later @ ..], Some(entry)) = (*copies, entries.get_mut(count))
        {
            let piece = (bytes - *done).min(BATCH_PIECE as u64);
            *entry = [dst + *done, src + *done, piece];
            (count, total, *done) = (count + 1, total + piece as usize, *done + piece);
            if *done == *bytes {
                (*copies, *done) = (later, 0);
            }
        }
        self.launch(
            queue.raw(),
            select::batch(
                list.pages.for_kernel,
                count,
                total,
                in_flight,
                self.multiprocessors,
            ),
        )?;
        // SAFETY: the queue's stream is alive, and the list is from its context.
        unsafe { list.used_on(queue.raw(), queue.current()) }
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
