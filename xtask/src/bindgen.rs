//! `cargo xtask bindgen`: regenerates the snapshot of the bindings.

pub mod abi;
pub mod builds;
// The build script uses the rest of it.
#[allow(dead_code)]
#[path = "../../cuda-sys/generator/mod.rs"]
mod generator;

use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result, ensure};

use crate::{fetch, workspace};
use generator::api::Api;
use generator::header::Header;
use generator::inventory::Inventory;

const SNAPSHOT: &str = "cuda-sys/snapshot/bindings.rs";
const BASELINE: &str = "cuda-sys/snapshot/baseline.txt";

/// Regenerates the snapshot of the bindings, and lists what changed.
#[derive(clap::Args)]
pub struct Args {
    /// The release whose header to fetch [default: the snapshot's own].
    #[arg(long, value_name = "X.Y", conflicts_with = "header")]
    cuda: Option<String>,
    /// A cuda.h to read instead, with cudaTypedefs.h beside it.
    #[arg(long, value_name = "FILE")]
    header: Option<PathBuf>,
    /// Writes nothing, and fails if the result differs from the snapshot.
    #[arg(long)]
    check: bool,
}

/// Runs the command.
pub fn run(args: Args) -> Result<()> {
    let old = read(SNAPSHOT);
    let path = match (&args.header, &args.cuda) {
        (Some(path), _) => path.clone(),
        (None, Some(release)) => fetch::headers(release)?,
        (None, None) => fetch::headers(release_of(&old)?)?,
    };
    let (_, api) = describe(&path)?;
    let (new, release) = (api.to_string(), api.release);
    let changes = changes(&old, &new);
    changes.iter().for_each(|change| println!("{change}"));

    let mut files = vec![(SNAPSHOT, new.clone())];
    if args.header.is_none() {
        files.push((BASELINE, baseline()?));
    }
    for (file, text) in files {
        if read(file) == text {
            println!("{file} is up to date");
            continue;
        }
        ensure!(
            !args.check,
            "{file} differs from what the generator makes of CUDA {release}; \
             run the same command without --check to rewrite it"
        );
        fs::write(workspace::root().join(file), text)
            .with_context(|| format!("cannot write {file}"))?;
        println!("wrote {file}");
    }
    let lost = generator::losses(&new, &old).len();
    if lost > 0 {
        eprintln!(
            "warning: CUDA {release} drops or changes {lost} of the declarations of CUDA {}, so code that uses them will not compile",
            generator::BASELINE_RELEASE
        );
    }
    Ok(())
}

/// Fails unless the committed files are what the generator makes today.
pub fn check_snapshot() -> Result<()> {
    let snapshot = read(SNAPSHOT);
    let new = describe(&fetch::headers(release_of(&snapshot)?)?)?
        .1
        .to_string();
    let remedy = "is stale; run `cargo xtask bindgen`";
    ensure!(
        new == snapshot,
        "{SNAPSHOT} {remedy}\n{}",
        changes(&snapshot, &new).join("\n")
    );
    ensure!(baseline()? == read(BASELINE), "{BASELINE} {remedy}");
    Ok(())
}

/// What a build of `cuda-sys` would find in this environment.
pub struct Survey {
    /// The header in `CUDA_SYS_HEADER`, or else the first one in the order of search.
    pub header: Option<PathBuf>,
    /// The file of libclang, or why there is none.
    pub libclang: Result<PathBuf>,
    /// The header's release if the build would generate from it, or why it would not.
    pub verdict: Result<String>,
}

/// Searches as the build script does. It fetches nothing.
pub fn survey() -> Survey {
    let header = match env::var_os("CUDA_SYS_HEADER").filter(|value| !value.is_empty()) {
        Some(value) if value == "snapshot" => {
            Err(anyhow::anyhow!("CUDA_SYS_HEADER asks for the snapshot"))
        }
        Some(value) => Ok(PathBuf::from(value)),
        None => generator::locate::header().context("no cuda.h was found"),
    };
    Survey {
        header: header.as_ref().ok().cloned(),
        libclang: generator::clang::load(),
        verdict: header.and_then(|path| {
            let header = Header::read(&path)?;
            generator::usable_bindings(&header, &read(SNAPSHOT))?;
            Ok(header.release.to_string())
        }),
    }
}

/// A generated file's text. One that is missing differs from every result.
fn read(file: &str) -> String {
    fs::read_to_string(workspace::root().join(file)).unwrap_or_default()
}

/// The release that the snapshot's first line names.
fn release_of(snapshot: &str) -> Result<&str> {
    snapshot
        .split_once("from CUDA ")
        .and_then(|(_, rest)| Some(rest.split_once(". ")?.0))
        .with_context(|| format!("{SNAPSHOT} names no release; give one with --cuda"))
}

/// The names and types that the snapshot `old` has, and `new` lacks.
pub fn lost_declarations(old: &str, new: &str) -> Vec<String> {
    let [old, new] = [old, new].map(|text| Inventory::of(text).contract());
    old.difference(&new).cloned().collect()
}

fn baseline() -> Result<String> {
    let (_, api) = describe(&fetch::headers(&generator::BASELINE_RELEASE.to_string())?)?;
    let contract = Inventory::of(&api.to_string()).contract();
    Ok(contract.into_iter().map(|entry| entry + "\n").collect())
}

fn describe(path: &Path) -> Result<(Header, Api)> {
    let attempt = || -> Result<_> {
        let header = Header::read(path)?;
        load_pinned_libclang()?;
        let api = generator::describe(&header)?;
        Ok((header, api))
    };
    attempt().with_context(|| format!("cannot generate bindings from {}", path.display()))
}

/// `LIBCLANG_PATH` is the only way to choose a libclang. It is put back at once, since the builds
/// that xtask starts would otherwise see a change and start over.
fn load_pinned_libclang() -> Result<()> {
    let set = |value: Option<&std::ffi::OsStr>| {
        // SAFETY: xtask's other threads read the environment only through `std`, which locks it.
        unsafe {
            match value {
                Some(value) => env::set_var("LIBCLANG_PATH", value),
                None => env::remove_var("LIBCLANG_PATH"),
            }
        }
    };
    let before = env::var_os("LIBCLANG_PATH");
    set(Some(fetch::libclang()?.as_os_str()));
    let loaded = generator::clang::load();
    set(before.as_deref());
    loaded.map(drop)
}

/// A line for each declaration that was added, removed or changed.
fn changes(old: &str, new: &str) -> Vec<String> {
    let (Inventory(old), Inventory(new)) = (Inventory::of(old), Inventory::of(new));
    let added = new.keys().filter(|key| !old.contains_key(*key));
    let removed = old.keys().filter(|key| !new.contains_key(*key));
    let changed = old.iter().filter_map(|(key, was)| {
        let now = new.get(key).filter(|now| *now != was)?;
        Some(format!("changed {key}: {was} -> {now}"))
    });
    (added.map(|key| format!("added   {key}")))
        .chain(removed.map(|key| format!("removed {key}")))
        .chain(changed)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::{Inventory, changes};

    const OLD: &str = "\
pub type CUdevice = c_int;
c_enum!(CUkind {
    CU_KIND_MAX = 1,
});
c_struct!(Pair {
    device: CUdevice,
    reserved: [c_int; 4],
});
functions! {
    cuGet(device: CUdevice) since(2, 0);
}
";

    #[test]
    fn changes_name_what_was_added_removed_and_changed() {
        let new = OLD
            .replace("cuGet(", "cuPut(")
            .replace("MAX = 1", "MAX = 2");
        let expected = [
            "added   function cuPut",
            "removed function cuGet",
            "changed value CUkind::CU_KIND_MAX: 1 -> 2",
        ];
        assert_eq!(changes(OLD, &new), expected);
    }

    #[test]
    fn the_contract_ignores_only_what_source_code_cannot_depend_on() {
        let keeps = |from, to| {
            Inventory::of(&OLD.replace(from, to)).contract() == Inventory::of(OLD).contract()
        };
        assert!(keeps("(device: CUdevice)", "(dev: c_int)"));
        assert!(keeps("MAX = 1", "MAX = 2"));
        assert!(keeps("[c_int; 4]", "[c_int; 3]"));
        assert!(!keeps("(device: CUdevice)", "(device: c_uint)"));
        assert!(!keeps("    device: CUdevice", "    device: usize"));
        assert!(!keeps("CU_KIND_MAX", "CU_KIND_LAST"));
    }
}
