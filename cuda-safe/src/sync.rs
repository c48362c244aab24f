//! The locks and atomics that order work. The tests of schedules swap them for those of `shuttle`.

#[cfg(shuttle)]
use shuttle as source;
#[cfg(not(shuttle))]
use std as source;

pub(crate) use source::sync::atomic::AtomicU64;
pub(crate) use source::sync::{Mutex, MutexGuard};
pub(crate) use source::thread_local as per_thread;
use std::panic::AssertUnwindSafe;
use std::sync::{PoisonError, TryLockError};
use std::time::Duration;

/// The standard one is unwind safe by itself, and that of `shuttle` is not.
pub(crate) type Condvar = AssertUnwindSafe<source::sync::Condvar>;

/// Locks a mutex. Everything under our locks stays valid after a panic.
#[inline]
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Like `lock`, for a mutex that is only ever held for a few instructions. Going to sleep on it would
/// cost a hundred times as much as waiting.
#[inline(always)]
pub(crate) fn lock_briefly<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    #[cold]
    fn spin<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
        let attempt = |turn: u32| {
            (0..turn.min(8)).for_each(|_| std::hint::spin_loop());
            try_lock(mutex)
        };
        let turns = if cfg!(shuttle) { 0 } else { 200 };
        (1..=turns).find_map(attempt).unwrap_or_else(|| lock(mutex))
    }
    try_lock(mutex).unwrap_or_else(|| spin(mutex))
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

/// Like `lock`, for a drop that has not checked its context. `None` means that this is a forked
/// child, where the thread that has the mutex no longer exists.
pub(crate) fn lock_unless_forked<T>(mutex: &Mutex<T>) -> Option<MutexGuard<'_, T>> {
    try_lock(mutex).or_else(|| (!crate::driver::forked()).then(|| lock(mutex)))
}

pub(crate) fn wait_while<'a, T>(
    changed: &Condvar,
    guard: MutexGuard<'a, T>,
    condition: impl FnMut(&mut T) -> bool,
) -> MutexGuard<'a, T> {
    let waited = changed.wait_while(guard, condition);
    waited.unwrap_or_else(PoisonError::into_inner)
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

/// Marks a branch that the usual operation does not take, so that its code is put out of the way.
#[cold]
#[inline(always)]
pub(crate) fn seldom() {}
