//! The commonest copy, recognized without building a `Transfer`: its whole cost is host time.

use super::builtin::select::{self, Side};
use crate::driver::call;
use crate::layout::Footprint;
use crate::memory::{Dims, Memory, Operand};
use crate::order::{Claim, Mode, Place, Resource};
use crate::{Context, Result, Stream};
use std::sync::Arc;

/// A valid flat copy between buffers. Each side is a resource and an address.
#[derive(Clone, Copy)]
pub(super) struct Row<'a> {
    pub(super) dst: (&'a Arc<Resource>, u64),
    pub(super) src: (&'a Arc<Resource>, u64),
    pub(super) bytes: u64,
}

impl<'a> Row<'a> {
    /// Leaves everything else, errors included, to `Transfer::new`.
    #[inline(always)]
    pub(super) fn of(dst: &Operand<'a>, src: &Operand<'a>) -> Option<Self> {
        let (Memory::Linear(to), Memory::Linear(from), &Dims::Flat(len @ 1..), &Dims::Flat(same)) =
            (dst.memory, src.memory, &dst.dims, &src.dims)
        else {
            return None;
        };
        let bytes = (len * dst.element) as u64;
        (len == same && dst.address.abs_diff(src.address) >= bytes).then_some(Self {
            dst: (to, dst.address),
            src: (from, src.address),
            bytes,
        })
    }

    /// Returns whether the planner would choose the driver's copy within the device memory of `context`.
    #[inline(always)]
    pub(super) fn is_local_to(&self, context: &Context) -> bool {
        let local = |resource: &Resource| {
            matches!(resource.place, Place::Device(_)) && resource.context == *context
        };
        local(self.dst.0)
            && local(self.src.0)
            && !select::beats_driver(
                self.dst.1,
                self.src.1,
                self.bytes as usize,
                &[],
                Side::Device,
                Side::Device,
            )
    }

    pub(super) fn copy_on_device(&self, stream: &Stream) -> Result<()> {
        let &Self { dst, src, bytes } = self;
        let queue = stream.enter()?;
        let claim = |(resource, address), mode| Claim {
            resource,
            mode,
            footprint: Footprint::range(address..address + bytes),
        };
        // SAFETY: both sides are claimed and borrowed device memory, and they are apart.
        let copy = || unsafe {
            call!(cuMemcpyDtoDAsync_v2(
                dst.1,
                src.1,
                bytes as usize,
                queue.raw()
            ))
        };
        queue.ordered_briefly(&[claim(dst, Mode::Write), claim(src, Mode::Read)], copy)
    }
}
