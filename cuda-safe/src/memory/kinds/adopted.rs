//! Device memory that is freed by dropping a value of the caller's.

use crate::context::Current;
use crate::driver::scope::Job;
use crate::order::{Freeing, Kind, Storage, Tracked, Uses};
use crate::sync::{Mutex, lock};
use crate::{Context, Result};
use std::mem::ManuallyDrop;

/// Holds the job that drops the owner. Dropping the job leaks the owner.
#[derive(Default)]
pub(in crate::memory) struct Adopted(Mutex<Option<Job>>);

impl Adopted {
    pub(in crate::memory) fn new(owner: impl Send + 'static) -> Self {
        let this = Self::default();
        this.set_owner(owner);
        this
    }

    pub(in crate::memory) fn set_owner(&self, owner: impl Send + 'static) {
        let owner = ManuallyDrop::new(owner);
        *lock(&self.0) = Some(Box::new(move || drop(ManuallyDrop::into_inner(owner))));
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

    fn keep(&self, resource: &Tracked, uses: Uses) {
        match uses.is_empty() {
            true => resource.context.run_outside_captures(self.release()),
            false => resource.context.run_later(uses, self.release()),
        }
    }

    unsafe fn free(&self, resource: &Tracked, _: Option<&Current>) -> Result<()> {
        self.keep(resource, Uses::new());
        Ok(())
    }
}
