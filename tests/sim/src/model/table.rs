//! Objects by handle.

use std::sync::atomic::{AtomicU64, Ordering};

use super::failure::{Failure, Outcome, misuse};
use crate::sys::CUresult;

/// Any of the driver's handles, as the C side passes it.
pub(crate) type Handle = u64;

/// Returns a number above all earlier ones. Work with a lower ticket than an object was meant for a dead
/// predecessor at the same handle or address.
pub(crate) fn ticket() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

pub(crate) struct Slot<T> {
    pub value: T,
    /// The context with which the object dies, or zero.
    pub owner: Handle,
    pub born: u64,
}

/// The objects of one kind. A new one gets the handle that was freed last.
pub(crate) struct Table<T> {
    pub kind: &'static str,
    base: Handle,
    slots: Vec<Option<Slot<T>>>,
    free: Vec<usize>,
}

const SPACING: u64 = 0x40;

impl<T> Table<T> {
    /// `number` keeps the handles of each table apart from the others', and from every address.
    pub fn new(kind: &'static str, number: u64) -> Self {
        Table {
            kind,
            base: (0x100 + number) << 36,
            slots: Vec::new(),
            free: Vec::new(),
        }
    }

    pub fn insert(&mut self, owner: Handle, value: T) -> Handle {
        let index = self.free.pop().unwrap_or_else(|| {
            self.slots.push(None);
            self.slots.len() - 1
        });
        let born = ticket();
        self.slots[index] = Some(Slot { value, owner, born });
        self.base + index as u64 * SPACING
    }

    fn index(&self, handle: Handle) -> Outcome<usize> {
        let offset = handle.wrapping_sub(self.base);
        let index = (offset / SPACING) as usize;
        match self.slots.get(index) {
            Some(Some(_)) if offset.is_multiple_of(SPACING) => Ok(index),
            _ => Err(self.dead(handle)),
        }
    }

    pub fn dead(&self, handle: Handle) -> Failure {
        let code = CUresult::CUDA_ERROR_INVALID_HANDLE;
        match handle {
            0 => code.into(),
            _ => misuse(code, format!("use of dead {} {handle:#x}", self.kind)),
        }
    }

    pub fn slot(&self, handle: Handle) -> Outcome<&Slot<T>> {
        let slot = self.slots[self.index(handle)?].as_ref();
        Ok(slot.expect("the index is of a full slot"))
    }

    pub fn get(&self, handle: Handle) -> Outcome<&T> {
        Ok(&self.slot(handle)?.value)
    }

    pub fn get_mut(&mut self, handle: Handle) -> Outcome<&mut T> {
        self.get_as_of(handle, u64::MAX)
    }

    /// Finds an object for work that was queued at `ticket`.
    pub fn get_as_of(&mut self, handle: Handle, ticket: u64) -> Outcome<&mut T> {
        if self.slot(handle)?.born > ticket {
            return Err(self.dead(handle));
        }
        let index = self.index(handle)?;
        let slot = self.slots[index].as_mut();
        Ok(&mut slot.expect("the index is of a full slot").value)
    }

    /// Fails unless the object belongs to `context`.
    pub fn check_owner(&self, handle: Handle, context: Handle) -> Outcome {
        let (kind, owner) = (self.kind, self.slot(handle)?.owner);
        if owner == context {
            return Ok(());
        }
        Err(misuse(
            CUresult::CUDA_ERROR_INVALID_HANDLE,
            format!("wrong context: {kind} {handle:#x} belongs to {owner:#x}, not {context:#x}"),
        ))
    }

    pub fn remove(&mut self, handle: Handle) -> Outcome<T> {
        let index = self.index(handle)?;
        self.free.push(index);
        let slot = self.slots[index].take();
        Ok(slot.expect("the index is of a full slot").value)
    }

    pub fn iter(&self) -> impl Iterator<Item = (Handle, &Slot<T>)> {
        let handles = (self.base..).step_by(SPACING as usize);
        let slots = handles.zip(&self.slots);
        slots.filter_map(|(handle, slot)| Some((handle, slot.as_ref()?)))
    }

    /// The handles of the objects that `wanted` picks.
    pub fn select(&self, wanted: impl Fn(&Slot<T>) -> bool) -> Vec<Handle> {
        let picked = self.iter().filter(|(_, slot)| wanted(slot));
        picked.map(|(handle, _)| handle).collect()
    }

    /// The handles of a context's objects, last first, so that removing them frees the first handle last.
    pub fn owned_by(&self, context: Handle) -> Vec<Handle> {
        let mut handles = self.select(|slot| slot.owner == context);
        handles.reverse();
        handles
    }

    pub fn remove_owned_by(&mut self, context: Handle) -> Outcome {
        let mut handles = self.owned_by(context).into_iter();
        handles.try_for_each(|handle| self.remove(handle).map(drop))
    }
}
