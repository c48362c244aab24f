//! What a module's kernels are called.

use super::Module;
use super::words::words;
use crate::driver::{self, call, fetch};
use crate::error::{brief, invalid};
use crate::{Error, Result};
use cuda_sys::{Version, symbol};
use std::ffi::CStr;
use std::ptr;

/// What the driver cannot tell about a module's names.
#[derive(Clone, Default)]
pub(super) struct Names {
    /// The kernels of its PTX, where the driver is too old to list them.
    kernels: Option<Vec<String>>,
    instances: Vec<Instance>,
}

/// A kernel or a variable that was asked for by its name in C++.
#[derive(Clone)]
pub(super) struct Instance {
    pub(super) name: String,
    pub(super) mangled: String,
}

/// Returns the mangled name of an instance. Blanks and a leading `&` make no difference.
pub(super) fn mangled<'a>(instances: &'a [Instance], name: &str) -> Option<&'a str> {
    fn essence(name: &str) -> impl Iterator<Item = char> {
        let characters = name.chars().filter(|c| !c.is_whitespace());
        characters.skip_while(|&c| c == '&')
    }
    let found = (instances.iter()).find(|instance| essence(&instance.name).eq(essence(name)));
    found.map(|instance| &*instance.mangled)
}

/// Refuses a name that would lead to only one of two kernels or variables.
#[cfg(feature = "nvrtc")]
pub(super) fn check_unambiguous(instances: &[Instance]) -> Result<()> {
    let is_hidden = |each: &&Instance| mangled(instances, &each.name) != Some(&each.mangled);
    match instances.iter().find(is_hidden) {
        None => Ok(()),
        Some(second) => Err(invalid!(
            "{:?} means different things in two units; instantiate it under names that differ",
            brief(&second.name)
        )),
    }
}

fn driver_lists_kernels() -> bool {
    symbol::cuModuleGetFunctionCount.is_available()
        && symbol::cuModuleEnumerateFunctions.is_available()
        && symbol::cuFuncGetName.is_available()
}

fn entries(ptx: &str) -> impl Iterator<Item = String> {
    let mut words = words(ptx);
    std::iter::from_fn(move || {
        words.find(|&word| word == ".entry")?;
        words.next().map(String::from)
    })
}

impl Names {
    pub(super) fn new<'a>(
        ptx: impl IntoIterator<Item = &'a str>,
        instances: Vec<Instance>,
    ) -> Self {
        let kernels = || ptx.into_iter().flat_map(entries).collect();
        Self {
            kernels: (!driver_lists_kernels()).then(kernels),
            instances,
        }
    }

    /// Returns the name by which the driver knows a kernel or a variable.
    pub(super) fn symbol<'a>(&'a self, name: &'a str) -> &'a str {
        mangled(&self.instances, name).unwrap_or(name)
    }
}

impl Module {
    /// Returns the names that [`function`](Self::function) takes, one for each kernel and sorted. An
    /// instance of a template has the name under which it was compiled, such as `add<float>`.
    ///
    /// # Errors
    /// [`Error::Unsupported`] for a module of [`load_image`](crate::Context::load_image), before CUDA 12.4.
    #[doc(alias("cuModuleEnumerateFunctions", "cuFuncGetName"))]
    pub fn kernel_names(&self) -> Result<Vec<String>> {
        let _current = self.context().enter()?;
        let mut names = match &self.names.kernels {
            Some(kernels) => kernels.clone(),
            None => self.ask_for_kernels()?,
        };
        for name in &mut names {
            let mut instances = self.names.instances.iter();
            if let Some(instance) = instances.find(|instance| instance.mangled == *name) {
                name.clone_from(&instance.name);
            }
        }
        names.sort();
        names.dedup();
        Ok(names)
    }

    /// The context is current.
    fn ask_for_kernels(&self) -> Result<Vec<String>> {
        if !driver_lists_kernels() {
            let what = "listing the kernels of a cubin or a fatbin";
            return Err(driver::too_old(what, Version::new(12, 4), "load its PTX"));
        }
        // SAFETY: the module is alive.
        let count = unsafe { fetch!(|out| cuModuleGetFunctionCount(out, self.as_raw())) }?;
        let mut functions = vec![ptr::null_mut(); count as usize];
        if count > 0 {
            // SAFETY: the module is alive, and the list has room for `count` handles.
            unsafe {
                call!(cuModuleEnumerateFunctions(
                    functions.as_mut_ptr(),
                    count,
                    self.as_raw()
                ))
            }?;
        }
        let name_of = |function| {
            // SAFETY: the function is of our module.
            let name = unsafe { fetch!(|out| cuFuncGetName(out, function)) }?;
            // SAFETY: the driver gave a C string that lives as long as the module.
            Ok(unsafe { CStr::from_ptr(name) }
                .to_string_lossy()
                .into_owned())
        };
        functions.into_iter().map(name_of).collect()
    }

    /// Says that there is no such kernel or global, and what may have been meant.
    pub(super) fn missing(&self, kind: &str, name: &str) -> Error {
        let name = brief(name);
        let known = match (kind == "kernel").then(|| self.kernel_names()) {
            Some(Ok(all)) => suggest(&name, all),
            Some(Err(error)) if error.is_fatal() => return error,
            _ => String::new(),
        };
        invalid!(
            "the module has no {kind} named {name:?}{known}; C++ names are mangled unless declared \
             extern \"C\" or given to CompileOptions::instantiate"
        )
    }
}

/// Lists the kernels whose names are nearest to `wanted`, the nearest first.
fn suggest(wanted: &str, kernels: Vec<String>) -> String {
    const SHOWN: usize = 5;
    // Of `ns::add<float>`, the mangled name has `3add`.
    let plain = wanted.split('<').next().unwrap_or(wanted);
    let plain = plain.rsplit(':').next().unwrap_or(plain).trim();
    let encoded = format!("{}{plain}", plain.len());
    let mut names = Vec::from_iter(kernels.iter().map(|name| brief(name)));
    names.sort_by_cached_key(|name| {
        let is_same = name.split('<').next() == Some(plain)
            || (name.starts_with("_Z") && name.contains(&encoded));
        (
            !is_same,
            strsim::osa_distance(&wanted.to_lowercase(), &name.to_lowercase()),
        )
    });
    match names.len() {
        0 => ", nor any other".into(),
        1..=SHOWN => format!("; it has {}", names.join(", ")),
        count => format!(
            "; the nearest of its {count} are {}",
            names[..SHOWN].join(", ")
        ),
    }
}
