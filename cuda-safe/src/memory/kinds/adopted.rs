//! Device memory that is freed by dropping a value of the caller's.

use super::Borrowed;
use crate::context::Current;
use crate::driver::scope::{self, Job};
use crate::order::{Freeing, Kind, Storage, Timeline, Tracked};
use crate::sync::{Mutex, lock};
use crate::{Context, Result};
use std::mem::ManuallyDrop;
use std::sync::Arc;

/// Holds the job that drops the owner. Dropping the job leaks the owner.
pub(in crate::memory) struct Adopted(Mutex<Option<Job>>);

impl Adopted {
    pub(in crate::memory) fn new(owner: impl Send + 'static) -> Self {
        let owner = ManuallyDrop::new(owner);
        let release = move || drop(ManuallyDrop::into_inner(owner));
        Self(Mutex::new(Some(Box::new(release))))
    }

    fn release(&self) -> Job {
        lock(&self.0).take().unwrap_or_else(|| Box::new(|| ()))
    }
}

impl Kind for Adopted {
    fn storage(&self) -> Storage {
        Borrowed.storage()
    }

    fn is_reachable(&self, resource: &Tracked, other: &Context) -> bool {
        Borrowed.is_reachable(resource, other)
    }

    fn freeing(&self) -> Freeing {
        Freeing::ByOwner
    }

    fn keep(&self, resource: &Tracked, uses: Vec<(Arc<Timeline>, u64)>) {
        resource.context.after_uses(uses, self.release());
    }

    unsafe fn free(&self, _: &Tracked, _: Option<&Current>) -> Result<()> {
        scope::run_or_defer(self.release());
        Ok(())
    }
}
