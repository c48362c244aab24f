//! The one place that reaches all of a context's idle and outgoing memory: to give it back, and to report it.

use super::{Context, Holder};
use crate::background::JobKind::{Blocking, Owner, Quick, Unpin};
use crate::driver::scope::{self, report};
use crate::sync::lock;
use crate::{Device, Error, MemoryReport, Result};
use std::sync::atomic::Ordering;

/// Whose memory is meant.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum MemorySide {
    Gpu,
    /// The host's, where it is pinned.
    Host,
}

impl Context {
    /// Returns who holds this context's memory, and what the GPU has free. It waits for nothing.
    ///
    /// ```
    /// # cuda_safe_sim::install();
    /// let context = cuda_safe::Device::get(0)?.create_context()?;
    /// let _weights = context.new_stream()?.zeroed::<u8>(4 << 20)?;
    ///
    /// let report = context.memory_report()?;
    /// assert_eq!(report.pool_used(), 4 << 20);
    /// println!("{report}; a cache can take up to {} bytes", report.available());
    /// # Ok::<(), cuda_safe::Error>(())
    /// ```
    pub fn memory_report(&self) -> Result<MemoryReport> {
        let (_current, held) = (self.enter()?, |holder| self.ledger().bytes(holder));
        let mut report = MemoryReport {
            gpu: format!(
                "GPU {} ({})",
                self.device().ordinal(),
                self.device().name()?
            ),
            total: self.limits().memory,
            free: self.free_memory()?,
            pool_used: 0,
            pool_idle: 0,
            plain: held(Holder::Plain),
            graphs: held(Holder::Graphs) + held(Holder::GraphsInPool),
            growable: held(Holder::Growable),
            outgoing: held(Holder::Outgoing),
            pinned_used: held(Holder::Pinned),
            pinned_idle: held(Holder::PinnedIdle),
        };
        (self.shared.extensions.iter()).try_for_each(|it| it.report(&mut report, self))?;
        report.pool_used = report.pool_used.saturating_sub(held(Holder::GraphsInPool));
        Ok(report)
    }

    /// Waits for what is on its way out, unless this thread must not block, and gives all that is idle back.
    pub(crate) fn give_back(&self, side: MemorySide) -> Result<()> {
        let (current, all) = (self.enter()?, &self.shared.extensions);
        if scope::check_may_block().is_ok() {
            self.wait_for_jobs_behind_captures();
            // Each kind of drop may lead to those after it. The first two have the drops of host callbacks.
            let kinds: &[_] = match side {
                MemorySide::Gpu => &[Quick, Blocking, Owner, Quick],
                MemorySide::Host => &[Quick, Blocking, Unpin],
            };
            for &kind in kinds {
                all.iter().try_for_each(|it| it.finish_drops(side))?;
                self.liveness().background.wait_for(kind)?;
            }
        }
        let trimmed = all.iter().map(|it| it.trim(side, self, &current));
        trimmed.fold(Ok(()), Result::and)
    }

    /// Brings the pool down to its limit, where the driver would not. It follows each wait of the host.
    #[inline]
    pub(crate) fn keep_limit(&self) {
        #[cold]
        fn keep(context: &Context) -> Result<()> {
            let (current, mut all) = (context.enter()?, context.shared.extensions.iter());
            all.try_for_each(|it| it.keep_limit(context, &current))
        }
        if self.ledger().is_limit_due.load(Ordering::Relaxed)
            && let Err(error) = keep(self)
        {
            report!(Debug, "could not keep the limit of {self:?}: {error}");
        }
    }

    /// Runs a call that needs some of the GPU's memory, and once more after making room if that is short. The
    /// caller must hold no lock that a drop or a wait takes.
    #[inline(always)]
    pub(crate) fn with_room<T>(
        &self,
        bytes: Option<usize>,
        mut call: impl FnMut() -> Result<T>,
    ) -> Result<T> {
        // Nothing is given back for that, and a pool would take all there is before it gave up.
        if bytes.is_some_and(|bytes| bytes > self.limits().memory) {
            return Err(self.explain_shortage(Error::out_of_memory("a device allocation"), bytes));
        }
        match call() {
            Err(Error::OutOfMemory { .. }) => self.retry(MemorySide::Gpu, bytes, &mut call),
            other => other,
        }
    }

    /// Makes room, and repeats a call that has run out of memory.
    #[cold]
    pub(crate) fn retry<T>(
        &self,
        side: MemorySide,
        bytes: Option<usize>,
        call: &mut dyn FnMut() -> Result<T>,
    ) -> Result<T> {
        self.device().make_room(side, Some(self));
        call().map_err(|error| self.explain_shortage(error, bytes))
    }

    /// Adds the size of the request and the memory report to an [`Error::OutOfMemory`].
    #[cold]
    pub(crate) fn explain_shortage(&self, mut error: Error, wanted: Option<usize>) -> Error {
        if let Error::OutOfMemory { bytes, report, .. } = &mut error {
            *bytes = wanted.or(*bytes);
            *report = self.memory_report().ok().map(Box::new);
        }
        error
    }
}

impl Device {
    /// Gives back what all our contexts on this GPU can spare. The caller has a handle to `own`, and knows nothing of
    /// the others.
    pub(super) fn make_room(self, side: MemorySide, own: Option<&Context>) {
        let _deferring = scope::Deferring::begin();
        for context in self.contexts(own) {
            let _no_reset =
                (own != Some(&context)).then(|| lock(&context.liveness().reset_or_trim));
            if let Err(error) = context.give_back(side) {
                report!(Debug, "could not make room in {context:?}: {error}");
            }
        }
    }
}
