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
pub(crate) struct Liveness {
    identity: Identity,
    state: Mutex<State>,
    changed: Condvar,
    /// Held by a reset, and by a call of another context that makes room in this one.
    pub(super) reset_or_trim: Mutex<()>,
    pub(super) captures: Captures,
    pub(super) ledger: Arc<Ledger>,
    pub(crate) background: Background,
}

#[derive(Default)]
struct State {
    /// The last handle is gone, and all work that we queued has finished.
    ended: bool,
    keepers: usize,
    reset_delays: usize,
}

/// Keeps a context from being destroyed, also after its last handle has gone.
pub(crate) struct KeptAlive<'a>(&'a Liveness);

impl Liveness {
    pub(super) fn new(identity: Identity) -> Arc<Self> {
        Arc::new(Self {
            identity,
            state: Mutex::default(),
            changed: Condvar::default(),
            reset_or_trim: Mutex::default(),
            captures: Captures::default(),
            ledger: Arc::default(),
            background: Background::default(),
        })
    }

    /// Returns `None` once the context has ended. It never waits for that.
    pub(crate) fn keep_alive(&self) -> Option<KeptAlive<'_>> {
        let mut state = lock(&self.state);
        (!state.ended).then(|| {
            state.keepers += 1;
            KeptAlive(self)
        })
    }

    /// Refuses `keep_alive` from now on, and waits for those who have had it.
    pub(super) fn end(&self) {
        let mut state = lock(&self.state);
        state.ended = true;
        drop(wait_while(&self.changed, state, |state| state.keepers > 0));
    }

    /// Announces that one of our own threads will use the context, until the result is dropped.
    pub(crate) fn delay_reset(self: &Arc<Self>) -> ResetDelay {
        lock(&self.state).reset_delays += 1;
        ResetDelay(self.clone())
    }
}

/// Makes a reset of the context wait. Its holder must not wait for anything that the resetting thread may have,
/// such as a capture.
pub(crate) struct ResetDelay(pub(crate) Arc<Liveness>);

impl Drop for ResetDelay {
    fn drop(&mut self) {
        let mut state = lock(&self.0.state);
        state.reset_delays -= 1;
        if state.reset_delays == 0 {
            self.0.changed.notify_all();
        }
    }
}

impl KeptAlive<'_> {
    /// Like `Context::enter`. The result must be dropped first.
    pub(crate) fn enter(&self) -> Result<Current> {
        self.0.identity.enter()
    }
}

impl Drop for KeptAlive<'_> {
    fn drop(&mut self) {
        let mut state = lock(&self.0.state);
        state.keepers -= 1;
        if state.ended {
            self.0.changed.notify_all();
        }
    }
}

/// Names a context without holding on to its memory.
#[derive(Clone)]
pub(crate) struct WeakContext {
    shared: Weak<Owned<Shared>>,
    liveness: Arc<Liveness>,
}

impl Context {
    pub(crate) fn downgrade(&self) -> WeakContext {
        WeakContext {
            shared: Arc::downgrade(&self.shared),
            liveness: self.liveness().clone(),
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
        &self.liveness.identity
    }

    pub(crate) fn has_ended(&self) -> bool {
        let state = lock(&self.liveness.state);
        state.ended && state.reset_delays == 0
    }

    pub(super) fn wait_for_reset_delays(&self) {
        let Liveness { state, changed, .. } = &*self.liveness;
        drop(wait_while(changed, lock(state), |state| {
            state.reset_delays > 0
        }));
    }
}
