//! The few methods that generated types get by hand.

use crate::{CUmemLocation, CUmemLocationType, CUresult};
use std::fmt;

/// Shows the code and its name, with no call to the driver.
///
/// ```
/// use cuda_sys::CUresult;
///
/// assert_eq!(CUresult(2).to_string(), "CUDA_ERROR_OUT_OF_MEMORY (2)");
/// assert_eq!(CUresult(9999).to_string(), "unknown CUDA error (9999)");
/// ```
impl fmt::Display for CUresult {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} ({})",
            self.name().unwrap_or("unknown CUDA error"),
            self.0
        )
    }
}

/// How every release begins a `CUmemLocation`, whatever unions its header wraps around the id.
#[repr(C)]
struct Location {
    type_: CUmemLocationType,
    id: i32,
}

const _: () = assert!(size_of::<Location>() <= size_of::<CUmemLocation>());
const _: () = assert!(align_of::<Location>() <= align_of::<CUmemLocation>());

impl CUmemLocation {
    /// A location of this kind. `id` is a device's ordinal or a NUMA node, as the kind requires.
    ///
    /// ```
    /// use cuda_sys::{CUmemLocation, CUmemLocationType};
    ///
    /// let location = CUmemLocation::new(CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE, 3);
    /// assert_eq!(location.type_, CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE);
    /// assert_eq!(location.id(), 3);
    /// ```
    #[inline]
    pub fn new(type_: CUmemLocationType, id: i32) -> Self {
        let mut location = Self::default();
        // SAFETY: a `Location` fits at the start, as asserted above, and those bytes are integers.
        unsafe {
            (&raw mut location)
                .cast::<Location>()
                .write(Location { type_, id })
        };
        location
    }

    /// The device's ordinal or the NUMA node, for the kinds that have one.
    #[inline]
    pub fn id(&self) -> i32 {
        let mut copy = *self;
        let location = (&raw mut copy).cast::<Location>();
        // Safe code can fill the union with a shorter member, which leaves part of the id undefined.
        // The compiler must assume that this block wrote it.
        // SAFETY: the block has no instructions.
        #[cfg(all(any(target_arch = "x86_64", target_arch = "aarch64"), not(miri)))]
        unsafe {
            std::arch::asm!("/* {0} */", in(reg) location, options(nostack, preserves_flags));
        }
        // SAFETY: a `Location` fits at the start, as asserted above, and its bytes are now defined.
        unsafe { (*location).id }
    }
}
