//! Switching the ordering off.

use super::resource::Tracked;
use super::{Claim, Resource};
use crate::layout::Footprint;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak};

impl Tracked {
    /// # Safety
    /// With `false`, the contract of [`without_ordering`] applies until it is switched on again.
    pub(crate) unsafe fn set_ordering(&self, on: bool) {
        self.unordered.store(!on, Ordering::Relaxed);
    }
}

/// Any nest of buffers, for [`without_ordering`].
///
/// Buffers and arrays implement it, and so do references, tuples, slices, arrays, vectors, boxes and
/// options of implementors. A struct names its fields:
///
/// ```
/// use cuda_safe::{Buffers, DeviceBuffer, Visitor};
///
/// struct Fields { pressure: DeviceBuffer<f64>, velocity: [DeviceBuffer<f64>; 3] }
///
/// impl Buffers for Fields {
///     fn visit(&self, visitor: &mut Visitor) { (&self.pressure, &self.velocity).visit(visitor) }
/// }
/// ```
pub trait Buffers {
    /// Passes `visitor` on to each buffer inside.
    fn visit(&self, visitor: &mut Visitor);
}

/// Collects the buffers of a [`Buffers`].
pub struct Visitor(Vec<(Weak<Resource>, Option<Footprint>)>);

impl Visitor {
    pub(crate) fn add(&mut self, resource: &Arc<Resource>) {
        // A count, so that scopes which nest or overlap in time each undo only their own.
        resource.unordered_scopes.fetch_add(1, Ordering::Relaxed);
        self.0.push((Arc::downgrade(resource), None));
    }

    /// Adds only the bytes of a claim. The rest of its allocation may have other owners.
    pub(crate) fn add_part(
        &mut self,
        Claim {
            resource,
            footprint,
            ..
        }: &Claim<'_>,
    ) {
        let whole = resource.base..resource.base + resource.bytes as u64;
        if !whole.is_empty() && footprint.covers(&whole) {
            return self.add(resource);
        }
        if let Some(mut state) = resource.tracker.lock_unless_forked() {
            state.begin_unordered(footprint);
            self.0
                .push((Arc::downgrade(resource), Some(footprint.clone())));
        }
    }
}

impl Drop for Visitor {
    fn drop(&mut self) {
        for (resource, part) in &self.0 {
            let Some(resource) = resource.upgrade() else {
                continue;
            };
            match part {
                None => drop(resource.unordered_scopes.fetch_sub(1, Ordering::Relaxed)),
                Some(part) => {
                    (resource.tracker.lock_unless_forked()).map(|mut it| it.end_unordered(part));
                }
            }
        }
    }
}

impl std::fmt::Debug for Visitor {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Visitor").finish_non_exhaustive()
    }
}

/// Runs `scope` with no wait placed for `buffers`, for access patterns that boxes cannot describe.
///
/// Each buffer has its earlier setting again when the scope returns or panics, and later work is
/// then ordered after the work of the scope. Dropping a buffer stays safe throughout. Of a
/// [`SharedBuffer`](crate::SharedBuffer) or a [described](crate::Describe) type, only its own bytes are
/// switched off, through whichever handle they are reached.
///
/// ```
/// # cuda_safe_sim::install();
/// let context = cuda_safe::Device::get(0)?.primary_context()?;
/// let (first, second) = (context.new_stream()?, context.new_stream()?);
/// let mut data = first.zeroed::<u32>(8)?;
///
/// let fill_twice = |data: &mut cuda_safe::DeviceBuffer<u32>| {
///     first.fill(&mut *data, 1)?;
///     second.wait(&first.record_event()?)?;
///     second.fill(data, 2)
/// };
/// // SAFETY: the event orders the only two streams that touch the buffer.
/// unsafe { cuda_safe::without_ordering(&mut data, fill_twice) }?;
/// assert_eq!(first.download(&data)?, [2; 8]);
/// # Ok::<(), cuda_safe::Error>(())
/// ```
///
/// # Safety
/// While the scope runs, the caller must order every two accesses to the same bytes of these
/// buffers, one of which writes, on whatever thread they are made. That includes work from before
/// the scope, such as the allocation, the host's guards on pinned memory, blocking copies, and the
/// operations inside a graph captured here, whenever it is replayed.
pub unsafe fn without_ordering<B: Buffers, R>(buffers: B, scope: impl FnOnce(B) -> R) -> R {
    let mut visitor = Visitor(Vec::new());
    buffers.visit(&mut visitor);
    scope(buffers)
}

macro_rules! through {
    ($([$($generics:tt)*] $container:ty => |$this:ident| $items:expr;)*) => {$(
        impl<$($generics)*> Buffers for $container {
            fn visit(&self, visitor: &mut Visitor) {
                let $this = self;
                $items.into_iter().for_each(|item| B::visit(item, visitor));
            }
        }
    )*};
}
through! {
    [B: Buffers + ?Sized] &B => |this| [&**this];
    [B: Buffers + ?Sized] &mut B => |this| [&**this];
    [B: Buffers + ?Sized] Box<B> => |this| [&**this];
    [B: Buffers] [B] => |this| this;
    [B: Buffers, const N: usize] [B; N] => |this| this;
    [B: Buffers] Vec<B> => |this| this;
    [B: Buffers] Option<B> => |this| this;
}

macro_rules! tuple {
    ($($name:ident $index:tt)*) => {
        impl<$($name: Buffers),*> Buffers for ($($name,)*) {
            fn visit(&self, visitor: &mut Visitor) {
                $(self.$index.visit(visitor);)*
            }
        }
    };
}
crate::tuples::for_each_tuple!(tuple);
