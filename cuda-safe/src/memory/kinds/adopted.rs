//! Device memory that is freed by dropping a value of the caller's.

use crate::background::JobKind;
use crate::context::{Current, Holder, MemorySide};
use crate::order::{Dropped, Freeing, Kind, Owner, Storage, Tracked, Uses};
use crate::sync::BriefLock;
use crate::{Context, Result};

#[derive(Default)]
pub(crate) struct Adopted(BriefLock<Option<Owner>>);

impl Adopted {
    #[inline]
    pub(crate) fn new(owner: Owner) -> Self {
        let mut this = Self::default();
        *this.0.get_mut() = Some(owner);
        this
    }

    #[cfg(feature = "dlpack")]
    pub(crate) fn set_owner(&self, owner: Owner) {
        *self.0.lock() = Some(owner);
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

    fn is_foreign(&self) -> bool {
        true
    }

    fn freeing(&self) -> Freeing {
        Freeing::ByOwner
    }

    fn keep(&self, resource: &Tracked, uses: Uses) {
        let (context, Some(owner)) = (&resource.context, self.0.lock().take()) else {
            return;
        };
        if uses.is_empty() {
            let charge = context.charge(Holder::Outgoing, resource.bytes);
            return context.run_outside_captures(Box::new(|| {
                let _counted = charge;
                owner.release();
            }));
        }
        context.free_later(Dropped {
            uses,
            owner,
            kind: JobKind::Owner,
            side: MemorySide::Gpu,
            bytes: resource.bytes,
        });
    }

    unsafe fn free(&self, resource: &Tracked, _: Option<&Current>) -> Result<()> {
        self.keep(resource, Uses::new());
        Ok(())
    }
}
