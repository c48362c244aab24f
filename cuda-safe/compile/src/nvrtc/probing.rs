//! Getting the signatures of `extern "C"` kernels out of NVRTC.
//!
//! A probe needs its kernel's name, which only the compiler knows for sure. Most can be seen in the source, and are
//! probed in the one compilation. Those that macros make take a second, which generates no code.

#![forbid(unsafe_code)]

use super::Compiled;
use crate::code::kernels_in;
use crate::signature::{self, probes_in};
use crate::{Error, Result};
use std::collections::{BTreeSet, HashSet};

/// Turns kernels into functions that nothing calls.
const WITHOUT_CODE: &str = "#undef __global__\n#define __global__ inline __device__\n\
    #undef __grid_constant__\n#define __grid_constant__\n\
    #undef __launch_bounds__\n#define __launch_bounds__(...)\n\
    #undef __cluster_dims__\n#define __cluster_dims__(...)\n\
    #undef __maxnreg__\n#define __maxnreg__(...)\n";

/// Compiles with probes. `run` takes what goes before the source and after it. `seen` has the kernels that the
/// source seems to have, and `instances` the names that the user wants.
pub(super) fn compile<'a>(
    seen: impl Iterator<Item = &'a str>,
    instances: &BTreeSet<String>,
    run: impl Fn(&str, &str) -> Result<Compiled>,
) -> Result<Compiled> {
    // A probe would make such a name ambiguous.
    let named = instances
        .iter()
        .flat_map(|name| name.split(|c: char| !c.is_alphanumeric() && c != '_'));
    let named = HashSet::<&str>::from_iter(named);
    let seen = BTreeSet::from_iter(seen.filter(|name| !named.contains(name)));
    let end = if seen.is_empty() {
        String::new()
    } else {
        signature::probes(seen)
    };
    let mut compiled = match run("", &end) {
        // The user's own errors can reach into the probes, and a dialect can be too old for them.
        Err(Error::Compile { log, .. }) | Ok(Compiled { log, .. })
            if log.contains(signature::FILE) =>
        {
            run("", "")?
        }
        compiled => compiled?,
    };
    let probed =
        HashSet::<&str>::from_iter(probes_in(compiled.ptx.as_bytes()).map(|(kernel, _)| kernel));
    let is_missing = |name: &&str| !name.starts_with("_Z") && !probed.contains(name);
    let missing = Vec::from_iter(kernels_in(&compiled.ptx).filter(is_missing));
    if !missing.is_empty() {
        match run(WITHOUT_CODE, &signature::probes(missing)) {
            Ok(second) => (probes_in(second.ptx.as_bytes()))
                .for_each(|(_, probe)| compiled.ptx.extend(["\n// ", probe])),
            Err(error) => log::debug!("cannot tell the types of some kernels: {error}"),
        }
    }
    Ok(compiled)
}
