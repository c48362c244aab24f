//! The claims of one description.

use crate::order::Claim;
use std::mem;
use std::ops::Deref;

/// A list that needs no heap for the one claim of a tensor. A `SmallVec` would not let `'a` shorten.
pub(crate) enum Claims<'a> {
    One(Claim<'a>),
    Many(Vec<Claim<'a>>),
}

impl<'a> Claims<'a> {
    /// The claim is built in its place: moving one costs as much as ordering it.
    #[inline(always)]
    pub(super) fn push(&mut self, claim: impl FnOnce() -> Claim<'a>) {
        match self {
            // It owns nothing, and forgetting it spares the tests that its drop would make.
            Self::Many(all) if all.capacity() == 0 => {
                mem::forget(mem::replace(self, Self::One(claim())))
            }
            _ => self.many().push(claim()),
        }
    }

    pub(crate) fn extend(&mut self, claims: impl IntoIterator<Item = Claim<'a>>) {
        claims.into_iter().for_each(|claim| self.push(|| claim));
    }

    #[inline(never)]
    fn many(&mut self) -> &mut Vec<Claim<'a>> {
        match self {
            Self::Many(all) => all,
            Self::One(_) => {
                let mut all = Vec::with_capacity(4);
                all.extend_from_slice(self);
                *self = Self::Many(all);
                self.many()
            }
        }
    }

    pub(super) fn truncate(&mut self, len: usize) {
        match self {
            Self::One(_) if len == 0 => *self = Self::Many(Vec::new()),
            _ => self.many().truncate(len),
        }
    }
}

impl<'a> Deref for Claims<'a> {
    type Target = [Claim<'a>];

    #[inline(always)]
    fn deref(&self) -> &[Claim<'a>] {
        match self {
            Self::One(claim) => std::slice::from_ref(claim),
            Self::Many(all) => all,
        }
    }
}
