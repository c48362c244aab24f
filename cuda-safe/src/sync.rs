//! The locks and atomics that order work. The tests of schedules swap them for those of `shuttle`.

#[cfg(shuttle)]
use shuttle as source;
#[cfg(not(shuttle))]
use std as source;

pub(crate) use source::sync::atomic::AtomicU64;
pub(crate) use source::sync::{Mutex, MutexGuard};
pub(crate) use source::thread::ThreadId;
pub(crate) use source::thread_local as per_thread;
use std::panic::AssertUnwindSafe;
use std::sync::{OnceLock, PoisonError, TryLockError};
use std::time::Duration;

/// The standard one is unwind safe by itself, and that of `shuttle` is not.
pub(crate) type Condvar = AssertUnwindSafe<source::sync::Condvar>;

pub(crate) const fn new_condvar() -> Condvar {
    AssertUnwindSafe(source::sync::Condvar::new())
}

/// Locks a mutex. Everything under our locks stays valid after a panic.
#[inline]
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(shuttle)]
use self::{Mutex as RawBrief, MutexGuard as RawGuard};
#[cfg(not(shuttle))]
use spin::mutex::{SpinMutex as RawBrief, SpinMutexGuard as RawGuard};

/// A lock that is only ever held for a few instructions, and so spins. Releasing it is a plain store,
/// where a `Mutex` takes a second atomic exchange to look for sleepers.
#[derive(Default)]
pub(crate) struct BriefLock<T>(AssertUnwindSafe<RawBrief<T>>);

pub(crate) type BriefGuard<'a, T> = RawGuard<'a, T>;

#[cfg(not(shuttle))]
impl<T> BriefLock<T> {
    #[inline(always)]
    pub(crate) fn lock(&self) -> BriefGuard<'_, T> {
        self.try_lock().unwrap_or_else(|| self.contend())
    }

    #[cold]
    fn contend(&self) -> BriefGuard<'_, T> {
        loop {
            poll_until(|| !self.0.is_locked());
            if let Some(guard) = self.try_lock() {
                return guard;
            }
        }
    }

    #[inline(always)]
    pub(crate) fn try_lock(&self) -> Option<BriefGuard<'_, T>> {
        self.0.try_lock()
    }

    #[inline]
    pub(crate) fn get_mut(&mut self) -> &mut T {
        self.0.get_mut()
    }
}

#[cfg(shuttle)]
impl<T> BriefLock<T> {
    pub(crate) fn lock(&self) -> BriefGuard<'_, T> {
        lock(&self.0)
    }

    pub(crate) fn try_lock(&self) -> Option<BriefGuard<'_, T>> {
        try_lock(&self.0)
    }

    pub(crate) fn get_mut(&mut self) -> &mut T {
        self.0.get_mut().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Like `lock`, or `None` if the mutex is taken.
#[inline]
pub(crate) fn try_lock<T>(mutex: &Mutex<T>) -> Option<MutexGuard<'_, T>> {
    match mutex.try_lock() {
        Ok(guard) => Some(guard),
        Err(TryLockError::Poisoned(poisoned)) => Some(poisoned.into_inner()),
        Err(TryLockError::WouldBlock) => None,
    }
}

/// The process that initialized the driver. Only rare paths look at it.
static INITIALIZED_IN: OnceLock<u32> = OnceLock::new();

pub(crate) fn note_process() {
    INITIALIZED_IN.get_or_init(std::process::id);
}

/// Returns whether this process is a fork of the one that initialized the driver.
pub(crate) fn forked() -> bool {
    INITIALIZED_IN
        .get()
        .is_some_and(|&id| id != std::process::id())
}

/// Like `lock`, for a drop that has not checked its context. `None` means that this is a forked
/// child, where the thread that has the mutex no longer exists.
pub(crate) fn lock_unless_forked<T>(mutex: &Mutex<T>) -> Option<MutexGuard<'_, T>> {
    try_lock(mutex).or_else(|| (!forked()).then(|| lock(mutex)))
}

pub(crate) fn wait_while<'a, T>(
    changed: &Condvar,
    guard: MutexGuard<'a, T>,
    condition: impl FnMut(&mut T) -> bool,
) -> MutexGuard<'a, T> {
    let waited = changed.wait_while(guard, condition);
    waited.unwrap_or_else(PoisonError::into_inner)
}

pub(crate) fn wait_at_most<'a, T>(
    changed: &Condvar,
    guard: MutexGuard<'a, T>,
    time: Duration,
    condition: impl FnMut(&mut T) -> bool,
) -> MutexGuard<'a, T> {
    let waited = changed.wait_timeout_while(guard, time, condition);
    waited.unwrap_or_else(PoisonError::into_inner).0
}

/// Waits for something that is nearly always microseconds away, at no cost to whoever brings it about.
pub(crate) fn poll_until(reached: impl Fn() -> bool) {
    let mut spins = 0..1000;
    while !reached() {
        match spins.next() {
            _ if cfg!(shuttle) => source::thread::yield_now(),
            Some(_) => std::hint::spin_loop(),
            None => std::thread::sleep(Duration::from_micros(50)),
        }
    }
}

/// Returns this thread's id, without the two atomic operations of `thread::current`.
#[inline]
pub(crate) fn this_thread() -> ThreadId {
    per_thread!(static ID: ThreadId = source::thread::current().id());
    ID.with(|id| *id)
}

pub(crate) use cuda_safe_plan::seldom;

/// Wakes those who wait for something that happens once.
#[derive(Default)]
pub(crate) struct Signal(Mutex<bool>, Condvar);

impl Signal {
    pub(crate) fn raise(&self) {
        *lock(&self.0) = true;
        self.1.notify_all();
    }

    pub(crate) fn wait(&self) {
        drop(wait_while(&self.1, lock(&self.0), |raised| !*raised));
    }
}
