//! The state behind all handles to one context, and how it ends.

use super::captures::Captures;
use super::slots::Slots;
use super::{Current, Life, Release};
use crate::device::Limits;
use crate::driver::{Handle, call, fetch, persist, scope};
use crate::{Device, Error, Result};
use cuda_sys::{CUcontext, CUctx_st, CUresult};
use std::cell::Cell;
use std::sync::Arc;

thread_local! {
    /// Whether this thread's last call found its context current. One question then settles the next
    /// call too, but with no context current that question fails, which takes the driver 2 µs.
    static WAS_CURRENT: Cell<bool> = const { Cell::new(false) };
}

/// What keeps a context alive.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    /// Our retain.
    Primary,
    /// We made it, and we destroy it.
    Created,
    /// The promise of whoever lent it.
    Borrowed,
}

/// A handle, and the id that it had when we got it. Only valid while a [`Kind`] holds the handle.
#[derive(Clone, Copy)]
pub(super) struct Identity {
    pub(super) raw: Handle<CUctx_st>,
    pub(super) id: Option<u64>,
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
        })
    }

    /// Without ids there is no reset, so a live handle's address is unique.
    #[inline]
    pub(super) fn key(&self) -> u64 {
        self.id.unwrap_or(self.raw.0.addr() as u64)
    }

    /// Asks whether `raw`, which is our handle or null, is still this context.
    #[inline(always)]
    fn confirm(&self, raw: CUcontext) -> Result<()> {
        let same = match self.id {
            // SAFETY: the handle is held, as `of` requires.
            Some(id) => unsafe { fetch!(|out| cuCtxGetId(raw, out)) }.map(|now: u64| now == id),
            None if raw.is_null() => {
                // SAFETY: both pointers are valid for the call. Like an id, it fails after a fault.

                unsafe { call!(cuCtxGetStreamPriorityRange(&mut 0, &mut 0)) }.map(|()| true)
            }
            // SAFETY: the handle is held. Any cheap call shows a context that is gone.
            None => unsafe { call!(cuCtxGetApiVersion(raw, &mut 0)) }.map(|()| true),
        };
        match same {
            Ok(true) => Ok(()),
            Err(error) if !error.is(CUresult::CUDA_ERROR_INVALID_CONTEXT) => Err(error),
            _ => Err(Error::ContextDestroyed),
        }
    }

    /// The driver reports a fault only when it is asked about the current context, not about a handle.
    #[inline(always)]
    pub(super) fn enter(&self) -> Result<Current> {
        let mut current = 0;
        // SAFETY: null names the current context, if there is one, and the pointer is valid for the call.
        let mut ask = || unsafe { cuda_sys::cuCtxGetId(std::ptr::null_mut(), &mut current) };
        if let (Some(id), None, true) = (self.id, scope::sealed(), WAS_CURRENT.get())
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
        WAS_CURRENT.set(!current.is_pushed());
        self.confirm(std::ptr::null_mut()).map(|()| current)
    }
}

pub(super) struct Shared {
    pub(super) identity: Identity,
    pub(super) device: Device,
    pub(super) kind: Kind,
    pub(super) limits: Limits,
    pub(super) slots: Slots,
    pub(super) captures: Captures,
    pub(super) life: Arc<Life>,
}

impl Release for Shared {
    const NAME: &str = "context";
    const AWAITED: bool = true;

    fn life(&self) -> &Arc<Life> {
        &self.life
    }

    fn release(mut self) -> Result<()> {
        let emptied = match persist(|| self.identity.enter()) {
            Err(Error::Forked) => return Err(Error::Forked),
            Ok(current) => self.slots.release(Some(&current)),
            Err(Error::ContextDestroyed) if self.kind != Kind::Primary => {
                self.life.end();
                return self.slots.release(None);
            }
            Err(Error::ContextDestroyed) => self.slots.release(None),
            // Whether its work has stopped is unknown, so what the slots hold is leaked.
            Err(error) => Err(error),
        };
        self.life.end();
        // SAFETY: this is the last use of our hold on the context.
        emptied.and(unsafe { self.kind.give_up(self.device, self.identity.raw.0) })
    }
}

impl Kind {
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
