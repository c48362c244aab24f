//! One request, from its first token to its last.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Result, ensure};

use crate::Sizes;
use crate::decoder::{Decoder, Resident};
use crate::pages::{Lease, Pages, Swapper};
use crate::reference::Reference;

/// What all requests share. No lock in it is held while the GPU works.
pub struct Server {
    pub sizes: Sizes,
    pub reference: Reference,
    /// A request takes each in turn.
    pub decoders: Vec<Decoder>,
    /// On the device.
    pub cache: Arc<Pages>,
    /// Pinned.
    pub pool: Arc<Pages>,
    pub swap_out: Swapper,
    pub swap_in: Swapper,
    /// How many have been checked.
    pub tokens: AtomicUsize,
}

impl Server {
    /// Decodes until the request's pages are full, and checks each token.
    pub async fn answer(&self, id: usize) -> Result<()> {
        let sizes = self.sizes;
        let len = sizes.request_pages * sizes.page_tokens;
        let mut tokens = self.cache.memory.context().zeroed_pinned::<u32>(len + 1)?;
        let (mut token, mut entries) = ((id % sizes.vocabulary) as u32, Vec::new());
        tokens.region_mut(..1)?.write_async().await?[0] = token;
        let mut resident = self.resident(self.cache.take(sizes.request_pages).await?)?;

        for position in 0..len {
            let decoder = &self.decoders[(id + position) % self.decoders.len()];
            decoder.step(&resident, &mut tokens, position)?;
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

    /// Uploads the table of these pages.
    pub fn resident(&self, pages: Lease) -> Result<Resident> {
        let table = self.decoders[0].stream.upload(&pages.table)?;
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
}
