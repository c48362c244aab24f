//! Keeping clear of a defect in the driver's list of mipmapped arrays.
//!
//! The list is one for the whole process, and a context that is destroyed leaves its mipmaps in it,
//! freed. From then on, creating or destroying any mipmap corrupts the heap (seen on 13.0 and 13.2).
//! So our reset destroys them first, and after anyone else's we touch none again.

use crate::context::{Current, Extension, WeakContext};
use crate::driver::{Handle, call, fetch, retry_once};
use crate::sync::{Mutex, lock};
use crate::{Context, Error, Result};
use cuda_sys::{CUDA_ARRAY3D_DESCRIPTOR, CUmipmappedArray_st};

pub(crate) type Mipmap = Handle<CUmipmappedArray_st>;

/// Every mipmap of ours that has not been destroyed. One whose context is gone stays for good.
static LISTED: Mutex<Vec<(WeakContext, Mipmap)>> = Mutex::new(Vec::new());

fn check_list() -> Result<()> {
    let mut owners = Vec::new();
    for (owner, _) in &*lock(&LISTED) {
        if !owners.contains(owner) {
            owners.push(owner.clone());
        }
    }
    let is_gone = |owner: &WeakContext| {
        owner.upgrade().is_none_or(|owner| {
            matches!(retry_once(|| owner.check()), Err(Error::ContextDestroyed))
        })
    };
    // Another thread may since have freed its last mipmap, and then ended its context.
    let is_listed = |owner: &WeakContext| lock(&LISTED).iter().any(|entry| entry.0 == *owner);
    match owners
        .iter()
        .any(|owner| is_gone(owner) && is_listed(owner))
    {
        false => Ok(()),
        true => Err(Error::DriverDefect(
            "a context was destroyed with a mipmapped array in it, after which the driver corrupts memory \
             when any is created or freed; drop them before another library resets the device, or use Device::reset",
        )),
    }
}

/// Removes the entries that `which` picks, and destroys their mipmaps.
///
/// # Safety
/// They must be of the current context, and no work may use them now or later.
unsafe fn destroy_listed(
    which: impl Fn(&(WeakContext, Mipmap)) -> bool,
    _current: &Current,
) -> Result<()> {
    check_list()?;
    let picked: Vec<_> = lock(&LISTED).extract_if(.., |entry| which(entry)).collect();
    // SAFETY: each was listed, so it is alive, and the caller vouches for the rest.
    picked
        .iter()
        .map(|(_, mipmap)| unsafe { call!(cuMipmappedArrayDestroy(mipmap.0)) })
        .fold(Ok(()), Result::and)
}

/// Creates a mipmap in `context`, which must be current.
pub(crate) fn create(
    context: &Context,
    description: &CUDA_ARRAY3D_DESCRIPTOR,
    levels: usize,
) -> Result<Mipmap> {
    check_list()?;
    context.extension::<BeforeReset>();
    // SAFETY: the driver's list is sound, and the description is valid for the call.
    let mipmap =
        Handle(unsafe { fetch!(|out| cuMipmappedArrayCreate(out, description, levels as u32)) }?);
    lock(&LISTED).push((context.downgrade(), mipmap));
    Ok(mipmap)
}

/// # Safety
/// `owner` must be current and have created `mipmap`, which no work may use now or later.
pub(crate) unsafe fn destroy(owner: &WeakContext, mipmap: Mipmap, current: &Current) -> Result<()> {
    // SAFETY: the caller's promise is the same.
    unsafe { destroy_listed(|entry| entry.0 == *owner && entry.1.0 == mipmap.0, current) }
}

#[derive(Default)]
struct BeforeReset;

impl Extension for BeforeReset {
    unsafe fn before_reset(&self, context: &Context, current: &Current) -> Result<()> {
        retry_once(|| context.synchronize())?;
        // SAFETY: the context's work has finished, and the reset ends every handle.
        match unsafe { destroy_listed(|entry| entry.0.is(context), current) } {
            // They are then best left alone, and the reset does that.
            Err(Error::DriverDefect(_)) => Ok(()),
            other => other,
        }
    }
}
