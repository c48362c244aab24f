//! Defines C's enums, structs and unions. The ABI check also compiles this file on its own.

/// A C enum is a newtype, since a newer driver hands back values that no header here names.
macro_rules! c_enum {
    ($(#[$attribute:meta])* $name:ident { $($constant:ident = $value:literal,)* }) => {
        $(#[$attribute])*
        #[repr(transparent)]
        #[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
        pub struct $name(pub u32);

        impl $name {
            $(pub const $constant: Self = Self($value);)*

            /// The value's first name in `cuda.h`, if it has one. This needs no driver.
            #[inline]
            #[allow(unreachable_patterns)]
            pub const fn name(self) -> Option<&'static str> {
                match self.0 {
                    $($value => Some(stringify!($constant)),)*
                    _ => None,
                }
            }
        }

        impl ::std::fmt::Debug for $name {
            #[inline]
            fn fmt(&self, f: &mut ::std::fmt::Formatter<'_>) -> ::std::fmt::Result {
                match self.name() {
                    Some(name) => f.write_str(name),
                    None => f.debug_tuple(stringify!($name)).field(&self.0).finish(),
                }
            }
        }
    };
}

macro_rules! c_struct {
    ($(#[$attribute:meta])* $name:ident { $($field:ident: $ty:ty,)* }) => {
        #[repr(C)]
        $(#[$attribute])*
        #[derive(Clone, Copy, Debug)]
        pub struct $name { $(pub $field: $ty,)* }

        zeroing_default!($name);
    };
}

macro_rules! c_union {
    ($(#[$attribute:meta])* $name:ident { $($field:ident: $ty:ty,)* }) => {
        #[repr(C)]
        $(#[$attribute])*
        #[derive(Clone, Copy)]
        pub union $name { $(pub $field: $ty,)* }

        impl ::std::fmt::Debug for $name {
            #[inline]
            fn fmt(&self, f: &mut ::std::fmt::Formatter<'_>) -> ::std::fmt::Result {
                f.debug_struct(stringify!($name)).finish_non_exhaustive()
            }
        }

        zeroing_default!($name);
    };
}

macro_rules! c_opaque {
    ($name:ident) => {
        /// What a handle points to. Only the driver knows its layout.
        #[repr(C)]
        #[derive(Debug)]
        pub struct $name {
            _private: [u8; 0],
        }
    };
}

macro_rules! zeroing_default {
    ($name:ident) => {
        impl Default for $name {
            #[inline]
            fn default() -> Self {
                // SAFETY: the generator admits only numbers, raw pointers, optional function
                // pointers and aggregates of them, and zero is a valid value of each.
                unsafe { ::std::mem::zeroed() }
            }
        }
    };
}
