//! What upper layers keep for each context, without this layer knowing their types.

use super::{Context, Current, MemorySide};
use crate::{MemoryReport, Result};
use std::any::{Any, TypeId};
use std::panic::RefUnwindSafe;
use std::sync::OnceLock;

/// State that lives as long as a context. It holds raw handles and never a `Context`, which would
/// be a cycle.
pub(crate) trait Extension:
    Any + Send + Sync + RefUnwindSafe + std::panic::UnwindSafe
{
    /// Blocks until the last uses of its dropped memory have finished, and the frees have been started.
    fn finish_drops(&self, _side: MemorySide) -> Result<()> {
        Ok(())
    }

    /// Gives back all that it keeps for reuse.
    fn trim(&self, _side: MemorySide, _context: &Context, _current: &Current) -> Result<()> {
        Ok(())
    }

    /// Gives back what is past its limit, without waiting for any work.
    fn keep_limit(&self, _context: &Context, _current: &Current) -> Result<()> {
        Ok(())
    }

    /// Adds the figures that the ledger lacks. The context is current.
    fn report(&self, _report: &mut MemoryReport, _context: &Context) -> Result<()> {
        Ok(())
    }

    /// Waits for work that may use any extension. Runs first.
    fn quiesce(&self, _current: &Current) -> Result<()> {
        Ok(())
    }

    /// Gives back what a reset would not clean up properly.
    ///
    /// # Safety
    /// The caller must be about to reset `context`, which is current, as `Device::reset` demands.
    unsafe fn before_reset(&self, _context: &Context, _current: &Current) -> Result<()> {
        Ok(())
    }

    /// Gives back whatever it holds of the driver's.
    ///
    /// # Safety
    /// Our work in the context must have finished. `current` must be `None` only if the context was
    /// destroyed. It must not be used again.
    unsafe fn release(&mut self, _current: Option<&Current>) -> Result<()> {
        Ok(())
    }
}

type Slot = OnceLock<(TypeId, Box<dyn Extension>)>;

/// A list that only grows, so that a lookup takes no lock. Its links are wide, so that it follows few.
#[derive(Default)]
pub(super) struct Extensions([Slot; 8], OnceLock<Box<Extensions>>);

impl Extensions {
    #[inline]
    pub(super) fn get<S: Extension + Default>(&self) -> &S {
        let mut rest = self;
        loop {
            for slot in &rest.0 {
                let (id, extension) =
                    slot.get_or_init(|| (TypeId::of::<S>(), Box::new(S::default())));
                if *id == TypeId::of::<S>()
                    && let Some(found) = (&**extension as &dyn Any).downcast_ref()
                {
                    return found;
                }
            }
            rest = rest.1.get_or_init(Box::default);
        }
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &dyn Extension> {
        let links = std::iter::successors(Some(self), |link| link.1.get().map(Box::as_ref));
        (links.flat_map(|link| &link.0)).map_while(|slot| Some(&*slot.get()?.1))
    }

    /// Empties the list.
    ///
    /// # Safety
    /// That of `Extension::release`.
    pub(super) unsafe fn release(&mut self, current: Option<&Current>) -> Result<()> {
        let (mut outcome, mut rest) = (Ok(()), Some(std::mem::take(self)));
        while let Some(Self(slots, next)) = rest {
            for (_, mut extension) in slots.into_iter().filter_map(OnceLock::into_inner) {
                // SAFETY: the caller's promise is the same, and the extension is dropped next.
                outcome = outcome.and(unsafe { extension.release(current) });
            }
            rest = next.into_inner().map(|link| *link);
        }
        outcome
    }
}
