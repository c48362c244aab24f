//! What carries copies out: a file for each [`Engine`], and for each way around a layout that it cannot take.
//!
//! All of it runs inside `submit`, with the transfer's claims ordered and its memory borrowed.

pub(super) mod attributes;
mod bounce;
pub(super) mod driver;
pub(super) mod host;
#[cfg(target_arch = "x86_64")]
mod host_tiles;
pub(super) mod kernel;
mod packed;
mod peer;
mod relay;
pub(super) mod staged;

pub(super) use relay::Scratch;

use super::SourceOrder;
use super::plan::{BUFFERED_UPLOAD, Engine, Side};
use super::route::Plan;
use super::submit::{Blocks, Stage};
use super::transfer::Transfer;
use crate::Result;
use crate::order::Queue;
use crate::view::Memory;

/// The largest pageable source that the driver is known to read during the call when it is asked
/// to. From 1 MiB on it is known not to.
const READ_DURING_CALL: usize = 64 << 10;

impl Plan {
    /// Returns whether the driver's call would wait for a busy stream. No other thread can create an
    /// event or a stream meanwhile, so the caller waits first.
    #[inline]
    pub(super) fn waits_in_driver(&self, queue: &Queue<'_>, transfer: &Transfer<'_>) -> bool {
        let is_buffered =
            || self.is_pageable_row(transfer) && transfer.geometry.width <= BUFFERED_UPLOAD;
        self.blocks() != Blocks::Never && !queue.is_capturing() && !is_buffered()
    }

    #[inline]
    fn is_pageable_row(&self, transfer: &Transfer<'_>) -> bool {
        self.route.src == Side::Pageable
            && transfer.geometry.axes.is_empty()
            && matches!(transfer.dst, Memory::Linear(_))
    }

    /// Does what may take long, before any lock is held.
    #[inline(always)]
    pub(super) fn prepare(&mut self, queue: &Queue<'_>, transfer: &Transfer<'_>) {
        if self.choice.engine == Engine::Kernel
            && kernel::load(queue.context(), kernel::needed(transfer)).is_none()
        {
            self.choice.engine = self.route.driver_engine();
        }
    }

    /// Queues the copy of a plan that has been prepared. What cannot start leaves it to the next best way.
    #[inline(always)]
    pub(super) fn execute(
        mut self,
        queue: &Queue<'_>,
        transfer: &Transfer<'_>,
        may_read_ahead: bool,
        scratch: &mut Scratch,
    ) -> Result<Stage> {
        if let Some(relay) = self.choice.relay.take()
            // Without a pool, freeing the buffer would wait longer.
            && !(relay.is_optional && (queue.is_idle()? || !queue.context().has_pool()?))
            && let Some(stage) = relay::copy(queue, transfer, relay.follows, scratch)?
        {
            return Ok(stage);
        }
        if self.choice.engine == Engine::Host {
            queue.drain()?;
            // SAFETY: the stream has passed its waits, and the access is open.
            unsafe { host::copy(&transfer.geometry) };
            return Ok(Stage::Finished);
        }
        if self.choice.engine == Engine::Staged {
            if let Some(outcome) = staged::copy(queue, &[transfer]) {
                return outcome.map(|()| Stage::Finished);
            }
            self.choice.engine = self.route.driver_engine();
        }
        if self.choice.packs_if_busy && !queue.is_idle()? {
            (self.choice.packs, self.choice.engine) = (true, self.route.driver_engine());
        }
        match self.route.pageable_end() {
            Some(host) if self.choice.packs => packed::copy(self, queue, transfer, host),
            _ => self.execute_as_it_is(queue, transfer, may_read_ahead),
        }
    }

    /// Hands the layout to a kernel or to the driver.
    #[inline(always)]
    fn execute_as_it_is(
        &self,
        queue: &Queue<'_>,
        transfer: &Transfer<'_>,
        may_read_ahead: bool,
    ) -> Result<Stage> {
        let context = queue.context();
        if self.waits_in_driver(queue, transfer) {
            queue.synchronize()?;
        }
        let is_released = match self.choice.engine {
            Engine::Attributes => {
                let attributes = self.effective(may_read_ahead);
                attributes::copy(queue, transfer, attributes)?;
                attributes.order == SourceOrder::DuringCall
                    && self.is_pageable_row(transfer)
                    && transfer.geometry.width <= READ_DURING_CALL
            }
            Engine::Kernel => kernel::copy(queue, transfer).map(|()| false)?,
            Engine::Peer => peer::copy(queue, transfer).map(|()| false)?,
            _ => {
                driver::copy(context, queue.raw(), transfer)?;
                self.is_pageable_row(transfer) && driver::has_copied(context, transfer.geometry.src)
            }
        };
        Ok(if is_released {
            Stage::Released
        } else {
            Stage::Queued
        })
    }
}
