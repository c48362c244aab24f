//! The one lock around the state, and what becomes of it in a fork.

use std::cell::Cell;
use std::mem::{self, ManuallyDrop};
use std::ops::{Deref, DerefMut};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Condvar, LazyLock, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use super::State;

static STATE: LazyLock<Mutex<State>> = LazyLock::new(|| {
    // SAFETY: the handlers live as long as the process, since the library is never unloaded.
    unsafe { libc::pthread_atfork(Some(before_fork), Some(in_parent), Some(in_child)) };
    Mutex::new(State::new())
});
static CHANGED: Condvar = Condvar::new();
/// Saves a system call for each change while nobody waits.
static SLEEPERS: AtomicUsize = AtomicUsize::new(0);

/// The state, locked for one call.
pub(crate) struct Call {
    /// `None` only during [`Call::sleep`].
    guard: Option<MutexGuard<'static, State>>,
    /// The function being called.
    pub name: &'static str,
}

impl Call {
    pub fn new(name: &'static str) -> Self {
        let guard = Some(STATE.lock().unwrap_or_else(PoisonError::into_inner));
        Call { guard, name }
    }

    /// Lets other threads in until one makes progress or `limit` has passed. Any handle may have died by then.
    pub fn sleep(&mut self, limit: Duration) {
        self.announce();
        SLEEPERS.fetch_add(1, Ordering::Relaxed);
        self.guard = self.guard.take().map(|guard| {
            let woken = CHANGED.wait_timeout(guard, limit);
            woken.unwrap_or_else(PoisonError::into_inner).0
        });
        SLEEPERS.fetch_sub(1, Ordering::Relaxed);
    }

    fn announce(&mut self) {
        if mem::take(&mut self.queue.changed) && SLEEPERS.load(Ordering::Relaxed) > 0 {
            CHANGED.notify_all();
        }
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        self.announce();
    }
}

impl Deref for Call {
    type Target = State;

    fn deref(&self) -> &State {
        self.guard.as_ref().expect("the lock is held")
    }
}

impl DerefMut for Call {
    fn deref_mut(&mut self) -> &mut State {
        self.guard.as_mut().expect("the lock is held")
    }
}

thread_local! {
    /// The lock is held across a fork, so that the child does not inherit it from a thread that it lacks.
    static FORKING: Cell<Option<ManuallyDrop<Call>>> = const { Cell::new(None) };
}

extern "C" fn before_fork() {
    FORKING.set(Some(ManuallyDrop::new(Call::new("fork"))));
}

extern "C" fn in_parent() {
    drop(FORKING.take().map(ManuallyDrop::into_inner));
}

extern "C" fn in_child() {
    if let Some(mut call) = FORKING.take().map(ManuallyDrop::into_inner)
        && !call.devices.is_empty()
    {
        call.forked = true;
        call.queue.paused = true;
        call.faults.0.clear();
    }
}
