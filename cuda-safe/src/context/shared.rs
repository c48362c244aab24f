//! The state behind all handles to one context, and how it ends.

use super::device::Limits;
use super::extensions::Extensions;
use super::marker::Marker;
use super::{Context, Current, Liveness, Release};
use crate::driver::{Handle, call, fetch, retry_once, scope};
use crate::sync::{Mutex, lock, per_thread};
use crate::{Device, Error, Result};
use cuda_sys::{CUcontext, CUctx_st, CUdeviceptr, CUresult};
use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

per_thread! {
    /// Whether this thread's last call found its context current. One question then settles the next
    /// call too, but with no context current that question fails, which takes the driver 2 µs.
    static WAS_CURRENT: Cell<bool> = const { Cell::new(false) };
}

/// What keeps a context alive.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Ownership {
    /// Our retain.
    Primary,
    /// We made it, and we destroy it.
    Created,
    /// The promise of whoever lent it.
    Borrowed,
}

/// A handle, and the id that it had when we got it. Only valid while a [`Ownership`] holds the handle.
#[derive(Clone)]
pub(super) struct Identity {
    pub(super) raw: Handle<CUctx_st>,
    pub(super) id: Option<u64>,
    /// Stands in for the id on drivers without: we have seen the context gone.
    gone: Arc<AtomicBool>,
    /// On those drivers, it tells a primary context from its successor, which has the same handle.
    pub(super) marker: Option<Marker>,
}

impl Identity {
    /// # Safety
    /// `raw` must be a context that stays undestroyed, or a primary one that stays retained, for as
    /// long as the result is entered.
    pub(super) unsafe fn of(raw: CUcontext) -> Result<Self> {
        let id = match cuda_sys::symbol::cuCtxGetId.is_available() {
            // SAFETY: the caller vouches for the handle.
            true => Some(unsafe { fetch!(|out| cuCtxGetId(raw, out)) }?),
            false => None,
        };
        Ok(Self {
            raw: Handle(raw),
            id,
            gone: Arc::default(),
            marker: None,
        })
    }

    /// Returns a number that no other context has while this identity exists.
    #[inline]
    pub(super) fn key(&self) -> u64 {
        self.id.unwrap_or(Arc::as_ptr(&self.gone).addr() as u64)
    }

    /// Returns whether `found`, which was just read from the driver, is this context.
    pub(super) fn matches(&self, found: &Self) -> bool {
        (self.raw.0, self.id) == (found.raw.0, found.id) && !self.gone.load(Ordering::Acquire)
    }

    /// Remembers the end of a context without an id, so that `matches` does not take a successor for it.
    fn note_gone(&self) -> Error {
        self.gone.fetch_or(self.id.is_none(), Ordering::Release);
        Error::ContextDestroyed
    }

    /// Asks whether `raw`, which is our handle or null, is still this context.
    #[inline(always)]
    fn confirm(&self, raw: CUcontext) -> Result<()> {
        let same = match self.id {
            // SAFETY: the handle is held, as `of` requires.
            Some(id) => unsafe { fetch!(|out| cuCtxGetId(raw, out)) }.map(|now: u64| now == id),
            None if self.gone.load(Ordering::Acquire) => Ok(false),
            None if raw.is_null() => {
                // SAFETY: both pointers are valid for the call. Like an id, it fails after a fault.
                unsafe { call!(cuCtxGetStreamPriorityRange(&mut 0, &mut 0)) }.map(|()| true)
            }
            // SAFETY: the handle is held. Any cheap call shows a context that is gone.
            None => unsafe { call!(cuCtxGetApiVersion(raw, &mut 0)) }.map(|()| true),
        };
        match same {
            Ok(true) => Ok(()),
            Err(error)
                if !error.is(CUresult::CUDA_ERROR_INVALID_CONTEXT)
                    && !matches!(error, Error::ContextDestroyed) =>
            {
                Err(error)
            }
            _ => Err(self.note_gone()),
        }
    }

    /// The driver reports a fault only when it is asked about the current context, not about a handle.
    /// The benchmarks `launch` and `small_copy` rest on the short path, with its one question.
    #[inline(always)]
    pub(super) fn enter(&self) -> Result<Current> {
        let mut current = 0;
        // SAFETY: null names the current context, if there is one, and the pointer is valid for the call.
        let mut ask = || unsafe { cuda_sys::cuCtxGetId(std::ptr::null_mut(), &mut current) };
        if let (Some(id), None, true) = (self.id, scope::closure(), WAS_CURRENT.with(Cell::get))
            && matches!(ask(), Ok(CUresult::CUDA_SUCCESS))
            && current == id
        {
            return Ok(Current::already());
        }
        self.push()
    }

    #[inline(never)]
    fn push(&self) -> Result<Current> {
        // SAFETY: the context is pushed only once it has been shown to be alive.
        let current = unsafe { Current::ensure(self.raw.0, || self.confirm(self.raw.0)) }?;
        WAS_CURRENT.with(|was| was.set(!current.is_pushed()));
        self.confirm(std::ptr::null_mut())?;
        match self.marker {
            Some(marker) if !marker.is_allocated(&current)? => Err(self.note_gone()),
            _ => Ok(current),
        }
    }
}

pub(super) struct Shared {
    pub(super) identity: Identity,
    pub(super) device: Device,
    pub(super) kind: Ownership,
    pub(super) limits: Limits,
    pub(super) extensions: Extensions,
    pub(super) liveness: Arc<Liveness>,
    /// Memory that the caller has taken over, and that would end with the context.
    pub(super) given_away: Mutex<Vec<Marker>>,
}

impl Context {
    /// Keeps the context from ending while the caller has not freed the allocation at `address`.
    pub(crate) fn outlive(&self, address: CUdeviceptr, current: &Current) -> Result<()> {
        let marker = Marker::at(address, current)?;
        let mut all = lock(&self.shared.given_away);
        if all.len() == all.capacity() {
            all.retain(|marker| marker.is_allocated(current).unwrap_or(true));
            let room = all.len();
            all.reserve(room);
        }
        all.push(marker);
        Ok(())
    }
}

impl Shared {
    fn has_given_away(&self, current: &Current) -> bool {
        let is_left = |marker: &Marker| retry_once(|| marker.is_allocated(current)).unwrap_or(true);
        lock(&self.given_away).iter().any(is_left)
    }
}

impl Release for Shared {
    const NAME: &str = "context";

    fn liveness(&self) -> &Arc<Liveness> {
        &self.liveness
    }

    fn release(mut self) -> Result<()> {
        let idle = retry_once(|| self.identity.enter()).and_then(|current| {
            let mut all = self.extensions.iter();
            all.try_for_each(|extension| extension.quiesce(&current))
                .map(|()| current)
        });
        let current = match idle {
            Ok(current) => Ok(Some(current)),
            Err(Error::ContextDestroyed) => Ok(None),
            // It runs nothing more, and frees nothing either.
            Err(error @ Error::Fault { .. }) => Err(error),
            // Its work may still be running, so the whole context is leaked.
            Err(error) => return Err(error),
        };
        self.liveness.end();
        let is_destroyed = matches!(current, Ok(None));
        let is_needed = matches!(&current, Ok(Some(current)) if self.has_given_away(current));
        // SAFETY: the work has finished, or the context is gone. Nobody enters it any more, so its marker can go.
        let emptied = current.and_then(|current| unsafe {
            let released = self.extensions.release(current.as_ref());
            let marker = self.identity.marker.zip(current.as_ref());
            released.and(marker.map_or(Ok(()), |(marker, current)| marker.free(current)))
        });
        if is_needed || (is_destroyed && self.kind != Ownership::Primary) {
            return emptied;
        }
        // SAFETY: this is the last use of our hold on the context.
        emptied.and(unsafe { self.kind.give_up(self.device, self.identity.raw.0) })
    }
}

impl Ownership {
    /// # Safety
    /// The caller must have this hold on `raw`, and not use the handle on its strength again.
    pub(super) unsafe fn give_up(self, device: Device, raw: CUcontext) -> Result<()> {
        match self {
            // SAFETY: the caller has a retain, which counts even after a reset.
            Self::Primary => unsafe { call!(cuDevicePrimaryCtxRelease_v2(device.as_raw())) },
            // SAFETY: the caller owns the context.
            Self::Created => unsafe { call!(cuCtxDestroy_v2(raw)) },
            Self::Borrowed => Ok(()),
        }
    }
}
