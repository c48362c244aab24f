//! Copies that go through a dense buffer on the stream's GPU. Whatever can reach one side moves it as it
//! lies in memory, and a kernel rearranges it on the way between the buffer and the other.

use crate::copy::plan::{Chunks, End};
use crate::copy::route;
use crate::copy::submit::Stage;
use crate::copy::transfer::Transfer;
use crate::driver::scope::report;
use crate::layout::Geometry;
use crate::memory::scratch;
use crate::order::{Claim, OrderFlags, Queue, Resource};
use crate::view::Memory;
use crate::{Error, Result};
use std::sync::Arc;

/// The largest buffer, and the smallest that is tried when memory is short.
const MOST: usize = 64 << 20;
const LEAST: usize = 1 << 20;

/// The idle buffers of one call. Nothing is freed before a call ends, so its copies share them.
#[derive(Default)]
pub(in crate::copy) struct Scratch(Vec<Arc<Resource>>);

impl Scratch {
    /// Returns a buffer of a power of two bytes, or of at least `bytes`. `None` means that there is no room.
    fn take(&mut self, queue: &Queue<'_>, bytes: usize) -> Result<Option<Arc<Resource>>> {
        let mut bytes = bytes.min(MOST);
        match self.0.iter().position(|idle| idle.bytes >= bytes) {
            Some(at) => return Ok(Some(self.0.swap_remove(at))),
            None if self.0.is_empty() => {}
            None => bytes = bytes.next_power_of_two(),
        }
        loop {
            match scratch(queue, bytes) {
                Err(Error::OutOfMemory { .. }) if !self.0.is_empty() => {
                    self.0.sort_unstable_by_key(|idle| idle.bytes);
                    return Ok(self.0.pop());
                }
                Err(Error::OutOfMemory { .. }) if bytes > LEAST => {
                    bytes = bytes.next_power_of_two() / 4
                }
                Err(Error::OutOfMemory { .. }) => return Ok(None),
                other => return other.map(Some),
            }
        }
    }
}

fn kind(memory: Memory<'_>) -> &'static str {
    match memory {
        Memory::Host => "ordinary host memory",
        Memory::Linear(_) => "device memory",
        Memory::Array(_) => "an array",
    }
}

/// The caller must hold no lock. `None` means that there is no room for a buffer, and nothing was queued.
#[inline(never)]
pub(super) fn copy(
    queue: &Queue<'_>,
    transfer: &Transfer<'_>,
    follows: End,
    scratch: &mut Scratch,
) -> Result<Option<Stage>> {
    // A source that repeats itself crosses once.
    let crossing = follows.pick(
        transfer.geometry.clone(),
        transfer.geometry.without_repeats(),
    );
    let repeats =
        (transfer.geometry.axes.iter().copied()).filter(|axis| follows == End::Src && axis.2 == 0);
    let Some(buffer) = scratch.take(queue, crossing.bytes())? else {
        return Ok(None);
    };
    // No chunk may end inside an array's element.
    let limit = match buffer.bytes >= crossing.bytes() {
        true => buffer.bytes,
        false => 1 << buffer.bytes.ilog2(),
    };
    let (chunks, via) = (
        Chunks::new(&crossing, limit, follows),
        Memory::Linear(&buffer),
    );
    let claim = [Claim::writing(&buffer, buffer.base, buffer.bytes)];
    let open = queue.open(&claim, OrderFlags::default(), &|| None)?;

    report!(
        Trace,
        "copying through a buffer on the GPU, for {}",
        kind(follows.pick(transfer.dst, transfer.src))
    );
    let mut is_released = transfer.has_host_slice();
    for index in 0..chunks.count() {
        let (inward, outward) = chunks.legs(index, buffer.base);
        let axes = outward.axes.iter().copied().chain(repeats.clone());
        let outward = Geometry::collapse(outward.dst, outward.src, outward.width, axes);
        let legs = [
            (End::Src, via, transfer.src, inward),
            (End::Dst, transfer.dst, via, outward),
        ];
        for (end, dst, src, geometry) in legs {
            let leg = Transfer {
                dst,
                src,
                geometry,
                element: transfer.element,
            };
            let mut plan = route::plan(queue, &leg, None, 0)?;
            plan.choice.relay = plan
                .choice
                .relay
                .filter(|relay| end != follows && !relay.is_optional);
            plan.prepare(queue, &leg);
            let stage = plan.execute(queue, &leg, false, scratch)?;
            is_released &= stage != Stage::Queued || !leg.has_host_slice();
        }
    }
    drop(open);
    scratch.0.push(buffer);
    Ok(Some(if is_released {
        Stage::Released
    } else {
        Stage::Queued
    }))
}
