//! One request, from its first token to its last.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Result, ensure};
use cuda_safe::{DeviceBuffer, Function, LaunchConfig, Partial, PinnedBuffer, Stream};

use crate::Sizes;
use crate::model::Model;
use crate::pages::{Lease, Pages, Swapper};
use crate::reference::Reference;

/// What all requests share. None of it is behind a lock, but for the lists of free pages.
pub struct Server {
    pub sizes: Sizes,
    pub model: Model,
    pub reference: Reference,
    pub project: Function,
    pub attend: Function,
    /// A request takes each in turn.
    pub streams: Vec<Stream>,
    /// On the device.
    pub cache: Arc<Pages>,
    /// Pinned.
    pub pool: Arc<Pages>,
    pub swap_out: Swapper,
    pub swap_in: Swapper,
    /// How many have been checked.
    pub tokens: AtomicUsize,
}

/// A request's pages in the cache.
struct Resident {
    pages: Lease,
    table: DeviceBuffer<u32>,
}

impl Server {
    /// Decodes until the request's pages are full, and checks each token.
    pub async fn answer(&self, id: usize) -> Result<()> {
        let sizes = self.sizes;
        let len = sizes.request_pages * sizes.page_tokens;
        let mut tokens = self.streams[0].context().zeroed_pinned::<u32>(len + 1)?;
        let (mut token, mut entries) = ((id % sizes.vocabulary) as u32, Vec::new());
        tokens.region_mut(..1)?.write_async().await?[0] = token;
        let mut resident = self.resident(self.cache.take(sizes.request_pages).await?)?;
        // Other tasks replay on the shared streams meanwhile, so it captures on one of its own.
        let recorder = self.streams[0].context().new_stream()?;
        let (mut graph, ()) =
            recorder.capture(|_| self.step(&recorder, &resident, &mut tokens, 0))?;

        for position in 0..len {
            if position > 0 {
                let capture = recorder.begin_capture()?;
                self.step(&recorder, &resident, &mut tokens, position)?;
                graph.update(capture)?;
            }
            self.streams[(id + position) % self.streams.len()].replay(&graph)?;
            entries.extend(self.reference.entry(token));
            token = self.reference.next_token(&entries);
            // The step is still running when its pages are swapped out.
            if (id + position).is_multiple_of(len / 3) {
                resident = self.preempt(resident.pages, &entries).await?;
            }
            let found = tokens
                .region(position + 1..position + 2)?
                .read_async()
                .await?[0];
            ensure!(
                found == token,
                "token {position} of request {id} is {found}, not {token}"
            );
            self.tokens.fetch_add(1, Ordering::Relaxed);
        }
        Ok(())
    }

    fn resident(&self, pages: Lease) -> Result<Resident> {
        let table = self.streams[0].upload(&pages.table)?;
        Ok(Resident { pages, table })
    }

    /// Moves the pages to the pool and back. Now and then it looks at the first while it is there.
    async fn preempt(&self, pages: Lease, entries: &[f32]) -> Result<Resident> {
        let count = pages.table.len();
        let parked = self
            .swap_out
            .swap(self.pool.take(count).await?, pages)
            .await?;
        if let Some(first) = parked.ranges().next().filter(|_| parked.table[0] % 2 == 0) {
            let page = self.pool.memory.region(first)?.read_async().await?;
            ensure!(
                page.iter().zip(entries).all(|(a, b)| a == b),
                "a swapped page is wrong"
            );
        }
        self.resident(
            self.swap_in
                .swap(self.cache.take(count).await?, parked)
                .await?,
        )
    }

    /// Queues the two kernels that turn the token at `position` into the next.
    fn step(
        &self,
        stream: &Stream,
        Resident { pages, table }: &Resident,
        tokens: &mut PinnedBuffer<u32>,
        position: usize,
    ) -> cuda_safe::Result<()> {
        let Sizes {
            width,
            page_tokens,
            vocabulary,
            ..
        } = self.sizes;
        let (config, last) = (LaunchConfig::new(1, width as u32), position / page_tokens);
        let mut entry = stream.zeroed::<f32>(width)?;
        let args = (&mut entry, &self.model, tokens.region(position..=position)?);
        // SAFETY: a thread writes one element of the entry, and a token is a row of the embedding.
        unsafe { stream.launch(&self.project, config, args) }?;

        let cache = Partial::new(self.cache.memory.region_mut(..)?)
            .reads(pages.ranges().take(last))?
            .writes(pages.ranges().nth(last))?;
        let next = tokens.region_mut(position + 1..position + 2)?;
        let args = (
            next,
            cache,
            table,
            &entry,
            position as u32,
            page_tokens as u32,
            vocabulary as u32,
        );
        // SAFETY: the kernel reads the request's pages up to `position`, and writes only the last of those.
        unsafe { stream.launch(&self.attend, config, args) }
    }
}
