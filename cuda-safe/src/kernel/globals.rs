//! Ordering kernels by the `__device__` variables that they use.

use super::Function;
use crate::error::{brief, invalid};
use crate::layout::Footprint;
use crate::memory::Object;
use crate::order::{Claim, Mode, Resource};
use crate::{Context, Result};
use cuda_safe_compile::code::{Access, Kernel};
use std::collections::HashMap;
use std::sync::Arc;

/// The variables that a module's kernels have been seen to use.
///
/// They have a tracker apart from the module's, of which each launch uses all. Their addresses in it are made up, since
/// the driver does not know a `static` one by name.
#[derive(Default)]
pub(super) struct Globals {
    resource: Option<Arc<Resource>>,
    addresses: HashMap<Box<str>, u64>,
}

/// One kernel's use of one variable.
#[derive(Clone)]
pub(super) struct Global {
    symbol: Box<str>,
    resource: Arc<Resource>,
    address: u64,
    mode: Mode,
}

impl Globals {
    pub(super) fn of(&mut self, context: &Context, kernel: &Kernel) -> Box<[Global]> {
        let global = |(symbol, access): (&str, Access)| {
            let next = self.addresses.len() as u64;
            let new = || Object::track(context, |_| Ok(()));
            Global {
                symbol: symbol.into(),
                resource: self.resource.get_or_insert_with(new).clone(),
                address: *self.addresses.entry(symbol.into()).or_insert(next),
                mode: if access == Access::Read {
                    Mode::Read
                } else {
                    Mode::Write
                },
            }
        };
        kernel.globals().map(global).collect()
    }
}

impl Global {
    pub(super) fn claim(&self) -> Claim<'_> {
        Claim {
            resource: &self.resource,
            mode: self.mode,
            footprint: Footprint::range(self.address..self.address + 1),
        }
    }
}

impl Function {
    /// Returns a handle to this kernel whose launches share a `__device__` variable, such as an atomic counter. They
    /// may then overlap with each other, and with those of other kernels that share it.
    ///
    /// They are still ordered against copies of the variable, and against launches that use it and do not share it.
    /// `name` is as for [`Module::global`](crate::Module::global).
    ///
    /// # Safety
    /// Launches that share the variable must not race on it. Atomic operations do not.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`](crate::Error::InvalidArgument) if the kernel's PTX shows no use of such a variable.
    #[doc(alias = "atomicAdd")]
    pub unsafe fn sharing_global(&self, name: &str) -> Result<Self> {
        let mut copy = (*self.0).clone();
        let symbol = self.0.symbols.symbol(name);
        let Some(global) = copy.globals.iter_mut().find(|it| *it.symbol == *symbol) else {
            let used = Vec::from_iter(copy.globals.iter().map(|it| &*it.symbol)).join(", ");
            return Err(invalid!(
                "{} is ordered by no global named {:?}, only by [{}]",
                brief(self.name()),
                brief(name),
                brief(&used)
            ));
        };
        global.mode = Mode::Use;
        Ok(Self(Arc::new(copy)))
    }
}
