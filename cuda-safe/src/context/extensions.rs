//! What upper layers keep for each context, without this layer knowing their types.

use super::{Context, Current};
use crate::Result;
use std::any::{Any, TypeId};
use std::panic::RefUnwindSafe;
use std::sync::OnceLock;

/// State that lives as long as a context. It holds raw handles and never a `Context`, which would
/// be a cycle.
pub(crate) trait Extension:
    Any + Send + Sync + RefUnwindSafe + std::panic::UnwindSafe
{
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

/// A list that only grows, so that a lookup takes no lock.
#[derive(Default)]
pub(super) struct Extensions(OnceLock<(TypeId, Box<dyn Extension>, Box<Extensions>)>);

impl Extensions {
    #[inline]
    pub(super) fn get<S: Extension + Default>(&self) -> &S {
        let mut rest = self;
        loop {
            let new = || {
                (
                    TypeId::of::<S>(),
                    Box::new(S::default()) as _,
                    Box::default(),
                )
            };
            let (id, extension, next) = rest.0.get_or_init(new);
            if *id == TypeId::of::<S>()
                && let Some(found) = (&**extension as &dyn Any).downcast_ref()
            {
                return found;
            }
            rest = next;
        }
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &dyn Extension> {
        std::iter::successors(self.0.get(), |(.., next)| next.0.get())
            .map(|(_, extension, _)| &**extension)
    }

    /// Empties the list.
    ///
    /// # Safety
    /// That of `Extension::release`.
    pub(super) unsafe fn release(&mut self, current: Option<&Current>) -> Result<()> {
        let mut outcome = Ok(());
        while let Some((_, mut extension, next)) = self.0.take() {
            // SAFETY: the caller's promise is the same, and the extension is dropped next.
            outcome = outcome.and(unsafe { extension.release(current) });
            *self = *next;
        }
        outcome
    }
}
