//! Device memory that is freed by dropping a value of the caller's.

use crate::context::Current;
use crate::driver::scope::Job;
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
        Storage::Device { plain: false }
    }

    /// It may be virtual memory, which peer access does not open.
    fn is_reachable(&self, resource: &Tracked, other: &Context) -> bool {
        other.device() == resource.context.device()
    }

    fn freeing(&self) -> Freeing {
        Freeing::ByOwner
    }

    fn keep(&self, resource: &Tracked, uses: Vec<(Arc<Timeline>, u64)>) {
        resource.context.after_uses(uses, self.release());
    }

    unsafe fn free(&self, resource: &Tracked, _: Option<&Current>) -> Result<()> {
        self.keep(resource, Vec::new());
        Ok(())
    }
}
