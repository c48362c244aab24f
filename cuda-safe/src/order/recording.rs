//! What a capture has touched.

use super::tracker::Tracker;
use super::{Claim, Mode, Replays, Resource};
use crate::layout::Footprint;
use crate::sync::{Mutex, lock};
use std::collections::HashMap;
use std::sync::Arc;

struct Touched {
    resource: Arc<Resource>,
    /// Stands in for the resource's own during the capture.
    tracker: Arc<Tracker>,
    accesses: Vec<(Mode, Footprint)>,
}

#[derive(Default)]
pub(crate) struct Recording(Mutex<HashMap<usize, Touched>>);

impl Recording {
    /// Keeps the resources alive for the graph, and returns the tracker to order each claim by.
    #[cold]
    pub(super) fn note<'a>(
        &self,
        claims: impl Iterator<Item = &'a Claim<'a>>,
    ) -> Vec<Arc<Tracker>> {
        let mut all = lock(&self.0);
        let note = |claim: &Claim<'_>| {
            let touched = all.entry(Arc::as_ptr(claim.resource).addr());
            let touched = touched.or_insert_with(|| Touched {
                resource: claim.resource.clone(),
                tracker: Arc::default(),
                accesses: Vec::new(),
            });
            let access = (claim.mode, claim.footprint.clone());
            if touched.accesses.last() != Some(&access) {
                touched.accesses.push(access);
            }
            touched.tracker.clone()
        };
        claims.map(note).collect()
    }

    /// Returns each resource that the graph needs.
    pub(crate) fn resources(&self) -> Vec<Arc<Resource>> {
        let all = lock(&self.0);
        all.values().map(|each| each.resource.clone()).collect()
    }

    /// Returns what orders the replays of the graph, whose own resource is `graph`.
    pub(crate) fn replays(&self, graph: &Arc<Resource>) -> Replays {
        let mut claims = vec![Claim::whole(graph, Mode::Use)];
        let all = lock(&self.0);
        for Touched {
            resource, accesses, ..
        } in all.values()
        {
            claims.extend(accesses.iter().map(|(mode, footprint)| Claim {
                resource,
                mode: *mode,
                footprint: footprint.clone(),
            }));
        }
        Replays::new(&super::gather(claims))
    }
}
