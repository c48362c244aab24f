//! A handle without an address, which only its own context can use: an array, a texture or a graph.

use crate::context::Current;
use crate::order::{Freeing, Kind, Resource, Storage, Tracked};
use crate::{Context, Result};
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::Arc;

pub(crate) struct Object<F>(F);

impl<F> Object<F>
where
    F: Fn(&Current) -> Result<()> + Send + Sync + UnwindSafe + RefUnwindSafe + 'static,
{
    /// `destroy` is called at most once, after the last use, and only if `context` is still alive.
    pub(crate) fn track(context: &Context, destroy: F) -> Arc<Resource> {
        Resource::track(context, Self(destroy), 0, 0)
    }
}

impl<F> Kind for Object<F>
where
    F: Fn(&Current) -> Result<()> + Send + Sync + UnwindSafe + RefUnwindSafe + 'static,
{
    fn storage(&self) -> Storage {
        Storage::Opaque
    }

    fn is_reachable(&self, _: &Tracked, _: &Context) -> bool {
        false
    }

    fn freeing(&self) -> Freeing {
        Freeing::OutsideCaptures
    }

    unsafe fn free(&self, _: &Tracked, current: Option<&Current>) -> Result<()> {
        current.map_or(Ok(()), &self.0)
    }
}
