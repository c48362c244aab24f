//! Handing out pages, and swapping them. Nothing here waits for the GPU.

use std::ops::Range;
use std::sync::{Arc, Mutex, mpsc};
use std::thread::{self, JoinHandle};

use anyhow::{Context as _, Result, anyhow};
use cuda_safe::{CopyBatch, SharedBuffer, Stream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};

/// A buffer that is cut into pages.
pub struct Pages {
    /// All of them.
    pub memory: SharedBuffer<f32>,
    page_len: usize,
    /// The last one is given out first, so that the ordering has the most to do.
    free: Mutex<Vec<u32>>,
    available: Arc<Semaphore>,
}

/// Some pages, which are free again when this is dropped, whatever work is still queued on them.
pub struct Lease {
    /// Where they are from.
    pub from: Arc<Pages>,
    /// Their numbers.
    pub table: Vec<u32>,
    _permit: OwnedSemaphorePermit,
}

impl Pages {
    /// Returns the pages of `memory`, all free.
    pub fn new(memory: SharedBuffer<f32>, page_len: usize) -> Arc<Self> {
        let count = memory.len() / page_len;
        let mut free = Vec::from_iter(0..count as u32);
        fastrand::Rng::with_seed(2).shuffle(&mut free);
        Arc::new(Self {
            memory,
            page_len,
            free: Mutex::new(free),
            available: Arc::new(Semaphore::new(count)),
        })
    }

    /// Waits until `count` pages are free, and takes them.
    pub async fn take(self: &Arc<Self>, count: usize) -> Result<Lease> {
        let _permit = self
            .available
            .clone()
            .acquire_many_owned(count as u32)
            .await?;
        let mut free = self.free.lock().unwrap();
        let kept = free.len() - count;
        Ok(Lease {
            from: self.clone(),
            table: free.split_off(kept),
            _permit,
        })
    }

    /// Returns whether every lease has ended.
    pub fn is_all_free(&self) -> bool {
        self.free.lock().unwrap().len() * self.page_len == self.memory.len()
    }
}

impl Lease {
    /// Returns the elements of each page.
    pub fn ranges(&self) -> impl Iterator<Item = Range<usize>> {
        let len = self.from.page_len;
        (self.table.iter()).map(move |&page| page as usize * len..(page as usize + 1) * len)
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.from
            .free
            .lock()
            .unwrap()
            .extend(self.table.iter().rev());
    }
}

/// The destination, the source, and who gets the destination back.
type Swap = (Lease, Lease, oneshot::Sender<Lease>);

/// A thread that copies pages on a stream of its own.
pub struct Swapper {
    jobs: mpsc::Sender<Swap>,
    thread: JoinHandle<Result<usize>>,
}

impl Swapper {
    /// Starts the thread. It makes one batch of all the swaps that are waiting.
    pub fn start(stream: Stream) -> Self {
        let (jobs, waiting) = mpsc::channel::<Swap>();
        let thread = thread::spawn(move || {
            let mut count = 0;
            while let Ok(first) = waiting.recv() {
                let swaps = Vec::from_iter([first].into_iter().chain(waiting.try_iter()));
                let mut batch = CopyBatch::new();
                for (dst, src, _) in &swaps {
                    for (to, from) in dst.ranges().zip(src.ranges()) {
                        batch.push(
                            dst.from.memory.region_mut(to)?,
                            src.from.memory.region(from)?,
                        )?;
                    }
                }
                stream.copy_batch(&batch)?;
                drop(batch);
                count += swaps.len();
                // A request that has timed out no longer listens.
                swaps
                    .into_iter()
                    .for_each(|(dst, _, reply)| drop(reply.send(dst)));
            }
            Ok(count)
        });
        Self { jobs, thread }
    }

    /// Has `src` copied into `dst`, and frees it. It returns once the copy is queued.
    pub async fn swap(&self, dst: Lease, src: Lease) -> Result<Lease> {
        let (reply, queued) = oneshot::channel();
        drop(self.jobs.send((dst, src, reply)));
        queued.await.context("the swapping thread has failed")
    }

    /// Ends the thread, and returns how many swaps it has made.
    pub fn stop(self) -> Result<usize> {
        drop(self.jobs);
        self.thread
            .join()
            .map_err(|_| anyhow!("the swapping thread panicked"))?
    }
}
