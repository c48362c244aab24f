//! The stand-in for an allocation of no bytes.

use crate::context::Current;
use crate::order::{Freeing, Kind, Storage, Tracked};
use crate::{Context, Result};

pub(crate) struct Empty(pub(in crate::memory) Storage);

impl Kind for Empty {
    fn storage(&self) -> Storage {
        self.0
    }

    fn is_reachable(&self, resource: &Tracked, other: &Context) -> bool {
        other.has_peer_access(&resource.context)
    }

    fn freeing(&self) -> Freeing {
        Freeing::Quietly
    }

    unsafe fn free(&self, _: &Tracked, _: Option<&Current>) -> Result<()> {
        Ok(())
    }
}
