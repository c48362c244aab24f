//! Exchanging tensors with other libraries through DLPack.

pub mod element;
mod export;
mod import;

pub use import::DlpackTensor;

use crate::Result;
use crate::error::invalid;
use crate::order::{Claim, OrderFlags, Queue, Resource, TrackedClaim};
use dlpark::DlpackElement;
use std::sync::Arc;

/// Counts all that is on the stream as a write of some bytes, and makes what follows wait for their other uses.
fn meet(queue: &Queue<'_>, resource: &Arc<Resource>, address: u64, bytes: usize) -> Result<()> {
    let claim = Claim::writing(resource, address, bytes);
    match bytes {
        0 => queue.check_context_of(resource),
        _ => queue.order(
            &mut [TrackedClaim::new(&claim)],
            OrderFlags::default(),
            &|| None,
            &mut |_| Ok(()),
        ),
    }
}

/// Refuses the types that pack several elements into a byte, and an implementation that is wrong.
fn check_size<T: DlpackElement>() -> Result<()> {
    match usize::from(T::DTYPE.bits) * usize::from(T::DTYPE.lanes) {
        bits if bits == 8 * size_of::<T>() => Ok(()),
        bits => Err(invalid!(
            "{} does not have the {bits} bits of its DLPack type",
            std::any::type_name::<T>()
        )),
    }
}
