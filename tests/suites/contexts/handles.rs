//! Every type of handle, behind one interface.

use cuda_safe::{Context, Result};

use super::kinds::KINDS;
use crate::common::Gpu;

/// A type of handle.
pub trait Kind: Sync {
    fn name(&self) -> &'static str;

    /// Makes one in the site's context, with its first work pending.
    fn make(&'static self, site: &Gpu, stamp: u32) -> Result<Handle>;
}

pub type Handle = Box<dyn Held>;

/// A handle, and the number that its memory should hold.
pub trait Held: Send + Sync {
    fn name(&self) -> &'static str;

    fn context(&self) -> &Context;

    /// Returns whether the sites of other contexts can use it too.
    fn roams(&self) -> bool;

    /// Uses it, stores `stamp` if it can, and leaves the work pending.
    fn queue(&mut self, site: &Gpu, stamp: u32) -> Result<()>;

    /// Uses it through a shared borrow. Panics if that succeeds with a wrong result.
    fn check(&self, site: &Gpu) -> Result<()>;

    fn try_clone(&self) -> Option<Handle>;

    fn close(self: Box<Self>) -> Result<()>;
}

/// Makes a handle of each type.
pub fn one_of_each(site: &Gpu, stamp: u32) -> Result<Vec<Handle>> {
    KINDS.iter().map(|kind| kind.make(site, stamp)).collect()
}

/// How to make, use and close one type. The fields are the methods of [`Held`].
pub struct Entry<H> {
    pub name: &'static str,
    pub roams: bool,
    pub make: fn(&Gpu) -> Result<H>,
    pub context: fn(&H) -> &Context,
    pub queue: fn(&mut H, &Gpu, u32) -> Result<()>,
    pub check: fn(&H, &Gpu, u32) -> Result<bool>,
    pub clone: Option<fn(&H) -> H>,
    pub close: fn(H) -> Result<()>,
}

struct Live<H: 'static> {
    handle: H,
    stamp: u32,
    entry: &'static Entry<H>,
}

impl<H: Send + Sync + 'static> Kind for Entry<H> {
    fn name(&self) -> &'static str {
        self.name
    }

    fn make(&'static self, site: &Gpu, stamp: u32) -> Result<Handle> {
        let mut handle = (self.make)(site)?;
        (self.queue)(&mut handle, site, stamp)?;
        Ok(Box::new(Live {
            handle,
            stamp,
            entry: self,
        }))
    }
}

impl<H: Send + Sync + 'static> Held for Live<H> {
    fn name(&self) -> &'static str {
        self.entry.name
    }

    fn context(&self) -> &Context {
        (self.entry.context)(&self.handle)
    }

    fn roams(&self) -> bool {
        self.entry.roams
    }

    fn queue(&mut self, site: &Gpu, stamp: u32) -> Result<()> {
        (self.entry.queue)(&mut self.handle, site, stamp).map(|()| self.stamp = stamp)
    }

    fn check(&self, site: &Gpu) -> Result<()> {
        let is_right = (self.entry.check)(&self.handle, site, self.stamp)?;
        assert!(is_right, "{} gave a wrong result", self.name());
        Ok(())
    }

    fn try_clone(&self) -> Option<Handle> {
        let handle = self.entry.clone?(&self.handle);
        Some(Box::new(Self { handle, ..*self }))
    }

    fn close(self: Box<Self>) -> Result<()> {
        (self.entry.close)(self.handle)
    }
}
