//! References to a context that do not keep it alive.

use super::shared::Shared;
use super::{Context, Owned};
use crate::driver::lock;
use std::sync::{Arc, Condvar, Mutex, PoisonError, Weak};

/// The part of a context that outlives it.
#[derive(Default)]
pub(crate) struct Life {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    /// The last handle is gone, and all work that we queued has finished.
    ended: bool,
    errands: usize,
}

impl Life {
    fn update(&self, change: impl FnOnce(&mut State)) {
        change(&mut lock(&self.state));
        self.changed.notify_all();
    }

    fn wait_until(&self, reached: impl Fn(&State) -> bool) {
        let waited = self
            .changed
            .wait_while(lock(&self.state), |state| !reached(state));
        drop(waited.unwrap_or_else(PoisonError::into_inner));
    }

    pub(super) fn end(&self) {
        self.update(|state| state.ended = true);
    }

    /// Announces that one of our own threads will use the context, until the result is dropped.
    pub(crate) fn errand(self: &Arc<Self>) -> impl Send + use<> {
        struct Errand(Arc<Life>);
        impl Drop for Errand {
            fn drop(&mut self) {
                self.0.update(|state| state.errands -= 1);
            }
        }
        self.update(|state| state.errands += 1);
        Errand(self.clone())
    }
}

/// Lets a buffer remember work of a context without holding on to that context's memory.
#[derive(Clone)]
pub(crate) struct WeakContext {
    shared: Weak<Owned<Shared>>,
    life: Arc<Life>,
}

impl Context {
    pub(crate) fn downgrade(&self) -> WeakContext {
        WeakContext {
            shared: Arc::downgrade(&self.shared),
            life: self.life().clone(),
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

    /// Returns the context, or `None` once all its work has finished. Blocks in between, while
    /// another thread is taking the context down.
    pub(crate) fn upgrade_or_wait(&self) -> Option<Context> {
        let context = self.upgrade();
        if context.is_none() {
            self.life.wait_until(|state| state.ended);
        }
        context
    }

    #[inline]
    pub(crate) fn is(&self, context: &Context) -> bool {
        self.shared.as_ptr() == Arc::as_ptr(&context.shared)
    }

    pub(crate) fn has_ended(&self) -> bool {
        let state = lock(&self.life.state);
        state.ended && state.errands == 0
    }

    pub(super) fn wait_for_errands(&self) {
        self.life.wait_until(|state| state.errands == 0);
    }
}
