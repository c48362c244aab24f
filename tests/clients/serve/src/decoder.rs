//! The decode step, as a graph that is captured once and serves every request.

use std::sync::Mutex;

use cuda_safe::{
    DeviceBuffer, Graph, LaunchConfig, Module, Partial, PinnedBuffer, Result, SharedBuffer, Stream,
};

use crate::Sizes;
use crate::model::Model;
use crate::pages::Lease;

/// A request's pages in the cache.
pub struct Resident {
    pub pages: Lease,
    /// Their numbers, on the device.
    pub table: DeviceBuffer<u32>,
}

/// A stream with the graph of a step. All that differs between steps is in memory, so they have one shape.
pub struct Decoder {
    pub stream: Stream,
    graph: Graph,
    page_tokens: usize,
    /// Locked while a step is queued, and not while it runs.
    slots: Mutex<Slots>,
}

/// Where the graph finds its request, and leaves its answer.
struct Slots {
    token: DeviceBuffer<u32>,
    position: DeviceBuffer<u32>,
    table: DeviceBuffer<u32>,
    next: DeviceBuffer<u32>,
}

impl Decoder {
    /// Captures the two kernels of `module` that turn a token into the next.
    pub fn capture(
        module: &Module,
        model: &Model,
        cache: &SharedBuffer<f32>,
        sizes: Sizes,
    ) -> Result<Self> {
        let stream = cache.context().new_stream()?;
        let (project, attend) = (module.function("project")?, module.function("attend")?);
        let mut slots = Slots {
            token: stream.zeroed(1)?,
            position: stream.zeroed(1)?,
            table: stream.zeroed(sizes.request_pages)?,
            next: stream.zeroed(1)?,
        };
        let (graph, ()) = stream.capture(|_| {
            let config = LaunchConfig::new(1, sizes.width as u32);
            let mut entry = stream.zeroed::<f32>(sizes.width)?;
            // SAFETY: a thread writes one element of the entry, and a token is a row of the embedding.
            unsafe { stream.launch(&project, config, (&mut entry, model, &slots.token)) }?;
            let args = (
                &mut slots.next,
                cache.region_mut(..)?,
                &slots.table,
                &entry,
                &slots.position,
                sizes.page_tokens as u32,
                sizes.vocabulary as u32,
            );
            // SAFETY: `step` gives the kernel pages of the cache, and a position within them.
            unsafe { stream.launch(&attend, config, args) }
        })?;
        Ok(Self {
            stream,
            graph,
            page_tokens: sizes.page_tokens,
            slots: Mutex::new(slots),
        })
    }

    /// Queues the step that turns the token at `position` into the next.
    pub fn step(
        &self,
        Resident { pages, table }: &Resident,
        tokens: &mut PinnedBuffer<u32>,
        position: usize,
    ) -> Result<()> {
        let (stream, slots) = (&self.stream, &mut *self.slots.lock().unwrap());
        stream.copy(&mut slots.token, tokens.region(position..=position)?)?;
        let next = tokens.region_mut(position + 1..position + 2)?;
        stream.fill(&mut slots.position, position as u32)?;
        stream.copy(&mut slots.table, table)?;

        // The graph was given the whole cache, so after a plain replay every swap would wait.
        let last = position / self.page_tokens;
        let touched = Partial::new(pages.from.memory.region_mut(..)?)
            .reads(pages.ranges().take(last))?
            .writes(pages.ranges().nth(last))?;
        // SAFETY: `attend` reads the table's pages up to `position`, and writes only the last of those.
        unsafe { stream.replay_partial(&self.graph, &[touched]) }?;
        stream.copy(next, &slots.next)
    }
}
