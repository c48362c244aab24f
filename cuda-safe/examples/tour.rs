//! All the small examples in one program, for a machine to which each would be too much to copy.
//!
//! `tour` runs them all, `tour NAME` runs one, and `tour --list` names them.

mod awaiting;
#[cfg(feature = "nvrtc")]
mod compile;
mod first_kernel;
mod graph;
mod other_library;
mod paged_cache;
mod partitions;
mod processes;
mod streams;
mod texture;
mod views;

use anyhow::{Result, bail, ensure};
use std::env;
use std::process::Command;

/// An example's name, and its `main`.
type Example = (&'static str, fn() -> Result<()>);

const EXAMPLES: &[Example] = &[
    ("first_kernel", || Ok(first_kernel::main()?)),
    #[cfg(feature = "nvrtc")]
    ("compile", || Ok(compile::main()?)),
    ("views", || Ok(views::main()?)),
    ("texture", || Ok(texture::main()?)),
    ("streams", || Ok(streams::main()?)),
    ("partitions", || Ok(partitions::main()?)),
    ("graph", || Ok(graph::main()?)),
    ("awaiting", || Ok(awaiting::main()?)),
    ("paged_cache", || Ok(paged_cache::main()?)),
    ("other_library", other_library::main),
    ("processes", processes::main),
];

fn main() -> Result<()> {
    let names = EXAMPLES.iter().map(|&(name, _)| name);
    match env::args().nth(1).as_deref() {
        Some("--list") => names.for_each(|name| println!("{name}")),
        Some(wanted) => match EXAMPLES.iter().find(|(name, _)| *name == wanted) {
            Some((_, run)) => run()?,
            None => bail!("unknown example {wanted}; usage: tour [--list | NAME]"),
        },
        // Each gets a process, as if it had been started by itself.
        None => {
            for name in names {
                println!("== {name}");
                let status = Command::new(env::current_exe()?).arg(name).status()?;
                ensure!(status.success(), "{name} failed ({status})");
            }
        }
    }
    Ok(())
}
