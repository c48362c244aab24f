//! References to a context that do not keep it alive.

use super::captures::Captures;
use super::ledger::Ledger;
use super::shared::{Identity, Shared};
use super::{Context, Current, Owned};
use crate::Result;
use crate::background::Background;
use crate::sync::{Condvar, Mutex, lock, wait_while};
use std::sync::{Arc, Weak};

/// Says whether a context is still there. It outlives the context.
pub(crate) struct Presence {
    identity: Identity,
    state: Mutex<State>,
    changed: Condvar,
    pub(super) captures: Captures,
    pub(super) ledger: Arc<Ledger>,
    pub(crate) background: Background,
}

#[derive(Default)]
struct State {
    /// The last handle is gone, and all work that we queued has finished.
    ended: bool,
    visitors: usize,
    errands: usize,
}

/// Keeps a context from being destroyed, also after its last handle has gone.
pub(crate) struct Visit<'a>(&'a Presence);

impl Presence {
    pub(super) fn new(identity: Identity) -> Arc<Self> {
        Arc::new(Self {
            identity,
            state: Mutex::default(),
            changed: Condvar::default(),
            captures: Captures::default(),
            ledger: Arc::default(),
            background: Background::default(),
        })
    }

    /// Returns `None` once the context has ended. It never waits for that.
    pub(crate) fn visit(&self) -> Option<Visit<'_>> {
        let mut state = lock(&self.state);
        (!state.ended).then(|| {
            state.visitors += 1;
            Visit(self)
        })
    }

    /// Turns new visitors away, and waits for the others to leave.
    pub(super) fn end(&self) {
        let mut state = lock(&self.state);
        state.ended = true;
        drop(wait_while(&self.changed, state, |state| state.visitors > 0));
    }

    /// Announces that one of our own threads will use the context, until the result is dropped.
    pub(crate) fn errand(self: &Arc<Self>) -> Errand {
        lock(&self.state).errands += 1;
        Errand(self.clone())
    }
}

/// Makes a reset of the context wait. Its holder must not wait for anything that the resetting thread may have,
/// such as a capture.
pub(crate) struct Errand(pub(crate) Arc<Presence>);

impl Drop for Errand {
    fn drop(&mut self) {
        let mut state = lock(&self.0.state);
        state.errands -= 1;
        if state.errands == 0 {
            self.0.changed.notify_all();
        }
    }
}

impl Visit<'_> {
    /// Like `Context::enter`. The result must be dropped first.
    pub(crate) fn enter(&self) -> Result<Current> {
        self.0.identity.enter()
    }
}

impl Drop for Visit<'_> {
    fn drop(&mut self) {
        let mut state = lock(&self.0.state);
        state.visitors -= 1;
        if state.ended {
            self.0.changed.notify_all();
        }
    }
}

/// Names a context without holding on to its memory.
#[derive(Clone)]
pub(crate) struct WeakContext {
    shared: Weak<Owned<Shared>>,
    presence: Arc<Presence>,
}

impl Context {
    pub(crate) fn downgrade(&self) -> WeakContext {
        WeakContext {
            shared: Arc::downgrade(&self.shared),
            presence: self.presence().clone(),
        }
    }
}

impl PartialEq for WeakContext {
    fn eq(&self, other: &Self) -> bool {
        self.shared.ptr_eq(&other.shared)
    }
}

impl WeakContext {
    pub(crate) fn upgrade(&self) -> Option<Context> {
        self.shared.upgrade().map(|shared| Context { shared })
    }

    #[inline]
    pub(crate) fn is(&self, context: &Context) -> bool {
        self.shared.as_ptr() == Arc::as_ptr(&context.shared)
    }

    pub(super) fn identity(&self) -> &Identity {
        &self.presence.identity
    }

    pub(crate) fn has_ended(&self) -> bool {
        let state = lock(&self.presence.state);
        state.ended && state.errands == 0
    }

    pub(super) fn wait_for_errands(&self) {
        let Presence { state, changed, .. } = &*self.presence;
        drop(wait_while(changed, lock(state), |state| state.errands > 0));
    }
}
