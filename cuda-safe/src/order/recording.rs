//! What a capture has touched.

use super::biased::Biased;
use super::{Claim, Mode, Resource};
use crate::Stream;
use crate::driver::lock;
use crate::layout::Footprint;
use std::collections::HashMap;
use std::sync::{Arc, Mutex};

/// A resource, kept alive, and the tracker that stands in for its own during the capture.
type Shadow = (Arc<Resource>, Arc<Biased>);

#[derive(Default)]
pub(crate) struct Recording(Mutex<HashMap<usize, Shadow>>);

/// One of the accesses that each replay makes.
pub(crate) struct Usage {
    resource: Arc<Resource>,
    mode: Mode,
    footprint: Footprint,
}

impl Usage {
    pub(crate) fn claim(&self) -> Claim<'_> {
        Claim {
            resource: &self.resource,
            mode: self.mode,
            footprint: self.footprint.clone(),
        }
    }
}

impl Recording {
    #[inline]
    pub(super) fn of(stream: &Stream) -> Option<&Self> {
        stream.capture().and_then(|state| state.downcast_ref())
    }

    pub(super) fn shadow(&self, resource: &Arc<Resource>) -> Arc<Biased> {
        let mut shadows = lock(&self.0);
        let shadow = shadows
            .entry(Arc::as_ptr(resource).addr())
            .or_insert_with(|| (resource.clone(), Arc::default()));
        shadow.1.clone()
    }

    /// Returns the accesses that stand for the whole capture.
    pub(crate) fn usage(&self) -> Vec<Usage> {
        let mut usage = Vec::new();
        for (resource, tracker) in lock(&self.0).values() {
            usage.extend(tracker.lock().unfinished().map(|access| Usage {
                resource: resource.clone(),
                mode: access.mode,
                footprint: access.footprint.clone(),
            }));
        }
        usage
    }
}
