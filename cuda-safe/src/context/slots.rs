//! What upper layers keep for each context, without this layer knowing their types.

use super::{Context, Current};
use crate::Result;
use std::any::Any;
use std::panic::RefUnwindSafe;
use std::sync::OnceLock;

/// State that lives as long as a context. It holds raw handles and never a `Context`, which would
/// be a cycle.
pub(crate) trait Slot: Any + Send + Sync + RefUnwindSafe + std::panic::UnwindSafe {
    /// Waits for work that may use any slot. Runs first.
    fn quiesce(&mut self, _current: &Current) -> Result<()> {
        Ok(())
    }

    /// Gives back what a reset would not clean up properly.
    ///
    /// # Safety
    /// The caller must be about to reset `context`, which is current, as `Device::reset` demands.
    unsafe fn before_reset(&self, _context: &Context, _current: &Current) -> Result<()> {
        Ok(())
    }

    /// Gives everything back.
    ///
    /// # Safety
    /// Our work in the context must have finished. `current` must be `None` only if the context was
    /// destroyed. The slot must not be used again.
    unsafe fn release(&mut self, current: Option<&Current>) -> Result<()>;
}

/// A list that only grows, so that a lookup takes no lock.
#[derive(Default)]
pub(super) struct Slots(OnceLock<(Box<dyn Slot>, Box<Slots>)>);

impl Slots {
    #[inline]
    pub(super) fn get<S: Slot + Default>(&self) -> &S {
        let mut rest = self;
        loop {
            let (slot, next) = rest
                .0
                .get_or_init(|| (Box::new(S::default()), Box::default()));
            if let Some(found) = (&**slot as &dyn Any).downcast_ref() {
                return found;
            }
            rest = next;
        }
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &dyn Slot> {
        std::iter::successors(self.0.get(), |(_, next)| next.0.get()).map(|(slot, _)| &**slot)
    }

    /// Empties the list. `None` means that the context was destroyed.
    pub(super) fn release(&mut self, current: Option<&Current>) -> Result<()> {
        let mut slots = Vec::new();
        while let Some((slot, next)) = self.0.take() {
            slots.push(slot);
            *self = *next;
        }
        if let Some(current) = current {
            slots
                .iter_mut()
                .try_for_each(|slot| slot.quiesce(current))?;
        }
        // SAFETY: the work has finished or the context is gone, and the slots are dropped next.
        slots
            .iter_mut()
            .map(|slot| unsafe { slot.release(current) })
            .fold(Ok(()), Result::and)
    }
}
