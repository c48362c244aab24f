//! What carries copies out, a file for each [`Engine`].
//!
//! All of it runs inside `submit`, with the transfer's claims ordered and its memory borrowed.

pub(super) mod attributes;
mod bounce;
pub(super) mod driver;
pub(super) mod host;
pub(super) mod kernel;
mod peer;
mod staged;

use super::SourceOrder;
use super::plan::{Engine, Side};
use super::route::Plan;
use super::submit::{Blocks, Stage};
use super::transfer::Transfer;
use crate::Result;
use crate::memory::Memory;
use crate::order::Queue;

/// The largest pageable source that the driver is known to read during the call when it is asked
/// to. From 1 MiB on it is known not to.
const READ_DURING_CALL: usize = 64 << 10;

/// Up to this size a flat upload is left to the driver's own buffer. On an H100 it takes 1 MiB without
/// waiting for the stream, and waits at 6 MiB.
const BUFFERED_UPLOAD: usize = 2 << 20;

impl Plan {
    /// Returns whether the driver's call would wait for a busy stream. No other thread can create an
    /// event or a stream meanwhile, so the caller waits first.
    #[inline]
    pub(super) fn waits_in_driver(&self, queue: &Queue<'_>, transfer: &Transfer<'_>) -> bool {
        let is_buffered =
            || self.is_pageable_row(transfer) && transfer.geometry.width <= BUFFERED_UPLOAD;
        // The host's own copy makes no such call, and waits by itself.
        self.engine != Engine::Host
            && self.blocks() != Blocks::Never
            && !queue.is_capturing()
            && !is_buffered()
    }

    #[inline]
    fn is_pageable_row(&self, transfer: &Transfer<'_>) -> bool {
        self.route.src == Side::Pageable
            && transfer.geometry.axes.is_empty()
            && matches!(transfer.dst, Memory::Linear(_))
    }

    /// Does what may take long, before any lock is held.
    #[inline(always)]
    pub(super) fn prepare(&mut self, queue: &Queue<'_>) {
        if self.engine == Engine::Kernel && kernel::load(queue).is_none() {
            self.engine = self.route.driver_engine();
        }
    }

    /// Queues the copy of a plan that has been prepared.
    #[inline(always)]
    pub(super) fn execute(
        &self,
        queue: &Queue<'_>,
        transfer: &Transfer<'_>,
        may_read_ahead: bool,
    ) -> Result<Stage> {
        let context = queue.context();
        let one_pageable_row = self.is_pageable_row(transfer);
        let stage = |released| {
            if released {
                Stage::Released
            } else {
                Stage::Queued
            }
        };
        match self.engine {
            Engine::Host => {
                queue.drain()?;
                // SAFETY: the stream has passed its waits, and the access is open.
                unsafe { host::copy(&transfer.geometry) };
                return Ok(Stage::Finished);
            }
            Engine::Attributes => {
                let attributes = self.effective(may_read_ahead);
                attributes::copy(queue, transfer, attributes)?;
                let small = transfer.geometry.width <= READ_DURING_CALL;
                return Ok(stage(
                    one_pageable_row && small && attributes.order == SourceOrder::DuringCall,
                ));
            }
            Engine::Kernel => {
                if let Some(kernels) = kernel::load(queue) {
                    return kernels.copy(queue.raw(), transfer).map(|()| Stage::Queued);
                }
            }
            Engine::Staged => {
                if let Some(outcome) = staged::copy(queue, transfer) {
                    return outcome.map(|()| Stage::Finished);
                }
            }
            Engine::Driver | Engine::Peer => {}
        }
        if self.route.driver_engine() == Engine::Peer {
            return peer::copy(queue, transfer).map(|()| Stage::Queued);
        }
        driver::copy(context, queue.raw(), transfer)?;
        Ok(stage(
            one_pageable_row && driver::has_copied(context, transfer.geometry.src),
        ))
    }
}
