//! Loaded modules and their kernels.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::State;
use super::failure::Outcome;
use super::table::Handle;
use crate::race::Clock;

/// A module's code and the addresses of its variables. Queued launches share it.
pub(crate) struct Code {
    pub ptx: Arc<cuda_safe_ptx::Module>,
    pub globals: Vec<u64>,
}

pub(crate) struct Module {
    pub code: Arc<Code>,
    /// The handle of each kernel that has been asked for, by its index in the module.
    pub functions: BTreeMap<usize, Handle>,
    /// The launches of its kernels that have run.
    pub users: Clock,
}

/// A run of the linker.
pub(crate) struct Link {
    /// The address and the size of the caller's buffer.
    pub error_log: Option<(usize, usize)>,
    pub units: Vec<String>,
    /// The result, which the caller has a pointer to.
    pub image: Option<String>,
}

#[derive(Clone)]
pub(crate) struct Function {
    pub module: Handle,
    pub code: Arc<Code>,
    pub index: usize,
    pub name: &'static str,
    /// The attributes that the program has set.
    pub attributes: BTreeMap<u32, i32>,
}

impl Function {
    pub fn kernel(&self) -> &cuda_safe_ptx::Kernel {
        &self.code.ptx.kernels()[self.index]
    }
}

impl State {
    /// Reports an object that is being destroyed, unless the host knows that its `users` have finished.
    /// A user that has not run yet finds the object dead, and is reported then.
    pub fn check_unused(&mut self, kind: &str, handle: Handle, users: &Clock) {
        if !self.queue.host().clock.covers(users) {
            let line = format!("{kind} {handle:#x} was destroyed while a kernel may still use it");
            self.faults.report(line);
        }
    }

    pub fn function(&self, handle: Handle) -> Outcome<&Function> {
        let slot = self.functions.slot(handle)?;
        self.site(slot.owner)?;
        Ok(&slot.value)
    }
}
