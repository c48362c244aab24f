//! Refusing work that would run now, ahead of captured work that it conflicts with.

use crate::driver::scope;
use crate::order::{Claim, Recording};
use crate::{Error, Result};
use std::sync::Arc;

const BYPASSES: &str = "this call is not part of the capture that is open on this thread, and it conflicts with work \
    which that has recorded and not run; bring its stream in with Capture::add_stream, or make the call before or \
    after the capture";

impl Claim<'_> {
    /// Refuses an access that is made now, if it conflicts with what this thread has captured.
    #[inline]
    pub(crate) fn check_not_captured(&self) -> Result<()> {
        check([self], None)
    }
}

/// Refuses claims that conflict with any open capture of this thread but `own`, which records them.
#[inline]
pub(in crate::order) fn check<'a>(
    claims: impl IntoIterator<Item = &'a Claim<'a>>,
    own: Option<&Arc<Recording>>,
) -> Result<()> {
    match scope::most_captures() > usize::from(own.is_some()) {
        true => check_each(&mut claims.into_iter(), own),
        false => Ok(()),
    }
}

#[cold]
fn check_each(
    claims: &mut dyn Iterator<Item = &Claim<'_>>,
    own: Option<&Arc<Recording>>,
) -> Result<()> {
    let mut others = scope::captures::<Recording>();
    others.retain(|other| !own.is_some_and(|own| Arc::ptr_eq(own, other)));
    for claim in claims {
        // With the ordering off, a claim may name bytes that the work leaves alone.
        if others.iter().any(|other| other.conflicts_with(claim))
            && (claim.resource.tracker.lock()).orders(claim.resource, &claim.footprint)
        {
            return Err(Error::Capture(BYPASSES));
        }
    }
    Ok(())
}
