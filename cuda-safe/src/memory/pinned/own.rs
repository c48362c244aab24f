//! The caller's own host memory, pinned.

use super::{Pages, PinnedBuffer};
use crate::background::JobKind;
use crate::context::Current;
use crate::driver::scope::{self, Deferring};
use crate::error::invalid;
use crate::layout::byte_len;
use crate::order::{Freeing, Kind, Resource, Storage, Tracked};
use crate::sync::{Mutex, lock, lock_unless_forked};
use crate::{Context, Error, Refused, Result};
use bytemuck::Pod;
use std::any::type_name;
use std::ops::DerefMut;
use std::sync::Arc;

/// Host memory that [`Context::pin`] takes: a `Vec<T>` or a `Box<[T]>`.
pub trait Pinnable<T>: DerefMut<Target = [T]> + Send + 'static + sealed::Heap {}

impl<T: Pod + Send> Pinnable<T> for Vec<T> {}
impl<T: Pod + Send> Pinnable<T> for Box<[T]> {}

mod sealed {
    pub trait Heap {}
    impl<T> Heap for Vec<T> {}
    impl<T> Heap for Box<[T]> {}
}

/// Where the caller's value stays while it is pinned.
type Slot<M> = Mutex<Option<M>>;

struct Own(Pages);

impl Context {
    /// Pins memory of the caller's where it is, so that it keeps its contents and its NUMA node.
    ///
    /// [`PinnedBuffer::unpin`] hands it back. Otherwise it is dropped after the buffer's last use, on a thread
    /// of ours, and never reused. In a borrowed context the drop waits instead. Either way, unpinning makes the
    /// driver wait for every running kernel, and launches and captures wait for that. So pin what lives long.
    ///
    /// ```
    /// # cuda_safe_sim::install();
    /// let context = cuda_safe::Device::get(0)?.primary_context()?;
    /// let mut pinned = context.pin(vec![1u32, 2, 3])?;
    ///
    /// context.new_stream()?.fill(pinned.region_mut(1..)?, 7)?;
    /// assert_eq!(pinned.unpin::<Vec<u32>>()?, [1, 7, 7]); // waits for the fill
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    /// As for [`zeroed_pinned`](Self::zeroed_pinned), with the memory.
    #[doc(alias = "cuMemHostRegister")]
    pub fn pin<T: Pod, M: Pinnable<T>>(&self, memory: M) -> Result<PinnedBuffer<T>, Refused<M>> {
        // SAFETY: it is the only way to its elements, which stay in place.
        unsafe { self.pin_mapping(memory) }
    }

    /// Like [`pin`](Self::pin), for any value that owns a slice, such as a `memmap2::MmapMut`. Linux refuses
    /// most files that are mapped for writing.
    ///
    /// # Safety
    /// For as long as `memory` lives, its slice must stay where it is, and nothing else may read or write it.
    /// For a file that includes other processes, none of which may truncate it.
    pub unsafe fn pin_mapping<T: Pod, M>(&self, memory: M) -> Result<PinnedBuffer<T>, Refused<M>>
    where
        M: DerefMut<Target = [T]> + Send + 'static,
    {
        // SAFETY: the caller's promise is the same.
        unsafe { self.pin_slice(memory, |memory| &raw mut **memory, 0) }
    }

    /// # Safety
    /// The slice must stay in place as long as `memory` lives, and be as exclusive as the result's uses need.
    pub(super) unsafe fn pin_slice<T: Pod, M: Send + 'static>(
        &self,
        memory: M,
        slice: fn(&mut M) -> *const [T],
        flags: u32,
    ) -> Result<PinnedBuffer<T>, Refused<M>> {
        let slot = Arc::new(Slot::new(Some(memory)));
        let elements = slice(lock(&slot).as_mut().expect("it has just been filled"));
        let pin = || {
            let (bytes, current) = (byte_len::<T>(elements.len())?, self.enter()?);
            scope::check_may_block()?;
            // SAFETY: the slot keeps the memory in place.
            let pin = || unsafe {
                Pages::pin(self, elements.cast(), bytes, flags, slot.clone(), &current)
            };
            self.with_pinned_room(bytes, pin)
        };
        match pin() {
            Ok(pages) => {
                let (address, bytes) = (pages.address(), pages.bytes);
                let resource = Resource::track(self, Own(pages), address, bytes);
                Ok(PinnedBuffer::new(resource, elements.len()))
            }
            Err(error) => Err(Refused::new(
                error,
                lock(&slot).take().expect("only this call has it"),
            )),
        }
    }
}

impl<T: Pod> PinnedBuffer<T> {
    /// Waits for the buffer's last use, and hands back the value that was [pinned](Context::pin). That also
    /// works after a reset. After a fault or a fork the driver can no longer unpin it, and it is leaked.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] unless that value was an `M`, and while a graph or a loan holds the buffer.
    /// [`Error::Capture`] during a capture of ours in the context.
    #[doc(alias = "cuMemHostUnregister")]
    pub fn unpin<M: Send + 'static>(self) -> Result<M, Refused<Self>> {
        self.take_owner().map_err(|error| Refused::new(error, self))
    }

    fn take_owner<M: Send + 'static>(&self) -> Result<M> {
        let (_deferring, context) = (Deferring::begin(), self.context());
        let current = match context.enter() {
            Err(Error::ContextDestroyed) => None,
            other => Some(other?),
        };
        let wrong = || invalid!("this buffer was not made by pinning a {}", type_name::<M>());
        let pages = &self.resource.kind::<Own>().ok_or_else(wrong)?.0;
        let owner = lock(&pages.owner).clone();
        let slot = owner
            .and_then(|owner| owner.downcast::<Slot<M>>().ok())
            .ok_or_else(wrong)?;
        self.resource.check_sole()?;
        drop(context.may_synchronize()?);
        self.resource.wait_until_unused()?;
        let _no_capture = context.may_synchronize()?;
        // SAFETY: the last use has finished, and the caller gives the only handle up.
        unsafe { pages.unpin(current.as_ref()) }?;
        lock(&slot).take().ok_or_else(wrong)
    }
}

impl Kind for Own {
    fn storage(&self) -> Storage {
        Storage::Pinned {
            shift: self.0.shift(),
        }
    }

    fn is_reachable(&self, _: &Tracked, _: &Context) -> bool {
        true
    }

    fn freeing(&self) -> Freeing {
        match lock_unless_forked(&self.0.owner).is_some_and(|owner| owner.is_some()) {
            true => Freeing::Later(JobKind::Blocking),
            // It has been handed back.
            false => Freeing::Quietly,
        }
    }

    unsafe fn free(&self, _: &Tracked, current: Option<&Current>) -> Result<()> {
        // SAFETY: the last use has finished, and a resource is freed in the context that made it.
        let owner = unsafe { self.0.take_owner(current) }?;
        scope::run_or_defer(|| drop(owner));
        Ok(())
    }
}
