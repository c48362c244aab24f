//! Comparing and hashing handles.

/// Implements `Eq` and `Hash` for a handle, by a key that all handles to the same thing share.
macro_rules! by_key {
    ($type:ty, |$this:ident| $key:expr) => {
        /// Handles to the same thing are equal.
        impl PartialEq for $type {
            fn eq(&self, other: &Self) -> bool {
                let key = |$this: &Self| $key;
                key(self) == key(other)
            }
        }

        impl Eq for $type {}

        impl std::hash::Hash for $type {
            fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
                let $this = self;
                std::hash::Hash::hash(&$key, state);
            }
        }
    };
}
pub(crate) use by_key;
