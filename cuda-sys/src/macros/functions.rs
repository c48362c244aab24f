//! Defines the driver's functions.

macro_rules! functions {
    ($($name:ident($($parameter:ident: $ty:ty),*) since($major:literal, $minor:literal);)*) => {
        /// A [`Symbol`](crate::Symbol) for each function, to ask whether the driver has it.
        pub mod symbol {
            use crate::{Symbol, Version};
            $(
                #[doc = concat!("The entry point of [`", stringify!($name), "`](crate::", stringify!($name), "()).")]
                pub static $name: Symbol = Symbol::new(stringify!($name), Version::new($major, $minor));
            )*
        }
        $(
            #[doc = concat!("Needs a CUDA ", $major, ".", $minor, " driver or later.")]
            #[doc = "\n# Errors\nThere is no driver, or it lacks this function."]
            #[doc = "\n# Safety\nThe call must meet all that NVIDIA's driver API reference requires of it."]
            #[inline]
            pub unsafe fn $name($($parameter: $ty),*) -> Result<CUresult, crate::Unavailable> {
                type Function = unsafe extern "system" fn($($ty),*) -> CUresult;
                let address = symbol::$name.address()?;
                // SAFETY: the address is the driver's export of this name, which keeps this one
                // signature in every release and is never unloaded. The caller vouches for the
                // arguments.
                Ok(unsafe { ::std::mem::transmute::<*mut c_void, Function>(address)($($parameter),*) })
            }
        )*
    };
}
