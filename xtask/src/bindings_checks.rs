//! The checks of the generator and the build script that `cargo xtask test` runs.

use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use anyhow::{Result, bail, ensure};
use tempfile::tempdir;

use crate::bindgen::builds::{
    self, Outcome, Settings, check_bindings, check_workspace, install_headers,
};
use crate::bindgen::{self, abi};
use crate::fetch;

/// A check's name, and the function that makes it.
pub type Check = (String, Box<dyn Fn() -> Result<()>>);

const RELEASES: [&str; 6] = ["11.8", "12.0", "12.8", "13.0", "13.2", "13.5"];

/// The release from which the made-up future ones are derived, and the edit that renumbers it.
const LATEST: &str = "13.5";
const RENUMBER: (&str, &str) = ("#define CUDA_VERSION 13050", "#define CUDA_VERSION 99010");

/// Ways in which a future header may be unfit: a name, an edit, and what the reason must mention.
const BREAKAGES: [(&str, (&str, &str), &str); 5] = [
    (
        "loses_a_function",
        ("cuCtxGetId(", "cuCtxGetSerial("),
        "function cuCtxGetId",
    ),
    ("loses_a_field", (" dstPitch;", " dstStride;"), ".dstPitch"),
    (
        "changes_a_signature",
        ("cuInit(unsigned int", "cuInit(size_t"),
        "function cuInit",
    ),
    (
        "does_not_parse",
        ("typedef int CUdevice_v1;", "typedef int CUdevice_v1 }"),
        "does not parse",
    ),
    (
        "needs_more_than_the_generator_has",
        (
            "typedef int CUdevice_v1;",
            "typedef int CUdevice_v1; struct CUbits { int bit : 1; };",
        ),
        "cannot bind",
    ),
];

/// Every check, in the order that builds least.
pub fn all() -> Vec<Check> {
    let mut checks: Vec<Check> = Vec::new();
    macro_rules! add {
        ($($function:ident),*) => { $(checks.push((stringify!($function).into(), Box::new($function)));)* };
    }
    add!(
        snapshot_equals_regeneration,
        abi_check_notices_a_wrong_field_and_a_wrong_value
    );
    for release in RELEASES {
        checks.push((
            format!("bindings_of_{release}_have_the_abi_of_c"),
            Box::new(|| abi::check(release)),
        ));
    }
    add!(
        the_snapshot_compiles_and_stays_built,
        toolkit_of_11_8_gives_the_snapshot,
        toolkit_without_headers_builds,
        missing_typedefs_give_the_snapshot,
        missing_libclang_gives_the_snapshot,
        search_finds_toolkits_and_environments_in_order,
        unusable_explicit_header_is_an_error_that_says_why
    );
    for (name, edit, reason) in BREAKAGES {
        let check = move || broken_header_gives_the_snapshot(edit, reason);
        checks.push((
            format!("future_header_that_{name}_gives_the_snapshot"),
            Box::new(check),
        ));
    }
    add!(
        every_target_compiles_from_the_oldest_header,
        the_latest_header_gives_the_code_of_the_snapshot,
        workspace_compiles_from_an_unknown_future_release
    );
    checks
}

fn snapshot_equals_regeneration() -> Result<()> {
    bindgen::check_snapshot()
}

fn abi_check_notices_a_wrong_field_and_a_wrong_value() -> Result<()> {
    abi::check_finds_mistakes(RELEASES[0])
}

const FORCE_SNAPSHOT: Settings<'static> = &[("CUDA_SYS_HEADER", &"snapshot")];

fn the_snapshot_compiles_and_stays_built() -> Result<()> {
    expect_snapshot(&check_bindings(FORCE_SNAPSHOT)?.outcome, "CUDA_SYS_HEADER")?;
    ensure!(
        check_bindings(FORCE_SNAPSHOT)?.was_fresh,
        "a second build started over"
    );
    Ok(())
}

/// It has the fewest declarations, so the tests and the programs are checked too.
fn every_target_compiles_from_the_oldest_header() -> Result<()> {
    let header = fetch::headers("13.2")?;
    let checked = builds::check_targets(&["--all-targets"], &[("CUDA_SYS_HEADER", &header)])?;
    expect_generated(&checked.outcome, &header, "13.2")
}

fn the_latest_header_gives_the_code_of_the_snapshot() -> Result<()> {
    let header = fetch::headers(LATEST)?;
    let outcome = build(&[("CUDA_SYS_HEADER", &header)])?;
    ensure!(outcome.has_snapshots_code(), "the code differs");
    expect_generated(&outcome, &header, LATEST)
}

/// Its bindings are the snapshot and one more function, so this shows that the snapshot serves too.
fn workspace_compiles_from_an_unknown_future_release() -> Result<()> {
    let toolkit = tempdir()?;
    let novelty = (
        "CUresult CUDAAPI cuInit(",
        "CUresult CUDAAPI cuNovelty(int);\nCUresult CUDAAPI cuInit(",
    );
    let header = install_headers(
        &toolkit.path().join("include"),
        LATEST,
        &[RENUMBER, novelty],
    )?;
    let settings: Settings<'_> = &[("CUDA_PATH", &toolkit.path())];
    let outcome = check_workspace(settings)?.outcome;
    expect_generated(&outcome, &header, "99.1")?;
    ensure!(
        outcome.code.contains("cuNovelty(arg1: c_int) since(99, 1)"),
        "the new function is missing"
    );
    ensure!(
        check_workspace(settings)?.was_fresh,
        "a second build started over"
    );
    Ok(())
}

fn toolkit_of_11_8_gives_the_snapshot() -> Result<()> {
    let toolkit = tempdir()?;
    install_headers(&toolkit.path().join("include"), "11.8", &[])?;
    expect_snapshot(&build(&[("CUDA_PATH", &toolkit.path())])?, "from CUDA 11.8")
}

fn toolkit_without_headers_builds() -> Result<()> {
    let toolkit = tempdir()?;
    let outcome = build(&[("CUDA_PATH", &toolkit.path())])?;
    if builds::machine_has_header() {
        ensure!(
            outcome.code == build(&[])?.code,
            "the empty toolkit changed the bindings"
        );
        return Ok(());
    }
    expect_snapshot(&outcome, "no cuda.h")
}

fn missing_typedefs_give_the_snapshot() -> Result<()> {
    let toolkit = tempdir()?;
    let header = install_headers(&toolkit.path().join("include"), LATEST, &[])?;
    std::fs::remove_file(header.with_file_name("cudaTypedefs.h"))?;
    expect_snapshot(&build(&[("CUDA_PATH", &toolkit.path())])?, "cudaTypedefs.h")
}

fn missing_libclang_gives_the_snapshot() -> Result<()> {
    let toolkit = tempdir()?;
    install_headers(&toolkit.path().join("include"), LATEST, &[])?;
    let outcome = build(&[
        ("CUDA_PATH", &toolkit.path()),
        ("LIBCLANG_PATH", &toolkit.path()),
    ])?;
    expect_snapshot(&outcome, "libclang")
}

fn broken_header_gives_the_snapshot(edit: (&str, &str), reason: &str) -> Result<()> {
    let toolkit = tempdir()?;
    install_headers(&toolkit.path().join("include"), LATEST, &[RENUMBER, edit])?;
    expect_snapshot(&build(&[("CUDA_HOME", &toolkit.path())])?, reason)
}

fn search_finds_toolkits_and_environments_in_order() -> Result<()> {
    let places = [
        ("CUDA_PATH", "include"),
        ("CUDA_HOME", "targets/sbsa-linux/include"),
        ("CONDA_PREFIX", "targets/x86_64-linux/include"),
        (
            "VIRTUAL_ENV",
            "lib/python3.12/site-packages/nvidia/cu13/include",
        ),
    ];
    let folder = tempdir()?;
    let roots = places.map(|(variable, _)| folder.path().join(variable));
    // Hides any toolkit that this machine has told pkg-config of.
    let no_packages = folder.path();
    let mut settings: Vec<(&str, &dyn AsRef<std::ffi::OsStr>)> =
        vec![("PKG_CONFIG_LIBDIR", &no_packages)];
    // Each place that is added comes before all those already there. An old header is named in
    // the reason, and takes no time to generate.
    for ((variable, include), root) in places.into_iter().zip(&roots).rev() {
        let header = install_headers(&root.join(include), "11.8", &[])?;
        settings.push((variable, root));
        expect_snapshot(&build(&settings)?, &header.to_string_lossy())?;
    }
    Ok(())
}

fn unusable_explicit_header_is_an_error_that_says_why() -> Result<()> {
    let folder = tempdir()?;
    let folder = folder.path();
    let (_, edit, loss) = BREAKAGES[0];
    let (libclang, latest) = (fetch::libclang()?, fetch::headers(LATEST)?);
    let cases = [
        (folder.join("absent.h"), libclang.as_path(), "cannot read"),
        (PathBuf::from("cuda.h"), &libclang, "must be absolute"),
        (
            latest.with_file_name("cudaTypedefs.h"),
            &libclang,
            "CUDA_VERSION",
        ),
        (fetch::headers("13.0")?, &libclang, "need 13.2 or later"),
        (install_headers(folder, LATEST, &[edit])?, &libclang, loss),
        (latest, folder, "libclang cannot be loaded"),
    ];
    for (header, libclang, reason) in cases {
        let Err(error) = build(&[("CUDA_SYS_HEADER", &header), ("LIBCLANG_PATH", &libclang)])
        else {
            bail!("{} was accepted", header.display());
        };
        let message = format!("{error:#}");
        let names_it = message.contains(&format!("CUDA_SYS_HEADER names {}", header.display()));
        ensure!(
            names_it && message.contains(reason),
            "expected `{reason}` in: {message}"
        );
    }
    Ok(())
}

fn build(settings: Settings<'_>) -> Result<Outcome> {
    static SCRIPT: OnceLock<PathBuf> = OnceLock::new();
    let script = match SCRIPT.get() {
        Some(script) => script,
        None => {
            let script = check_bindings(FORCE_SNAPSHOT)?.script;
            SCRIPT.get_or_init(|| script)
        }
    };
    builds::run_script(script, settings)
}

fn expect_snapshot(outcome: &Outcome, reason: &str) -> Result<()> {
    ensure!(
        outcome.is_snapshot(),
        "the build did not take the snapshot, but `{}`",
        outcome.header
    );
    ensure!(
        outcome.reason.contains(reason),
        "expected `{reason}` in the reason: {}",
        outcome.reason
    );
    Ok(())
}

fn expect_generated(outcome: &Outcome, header: &Path, release: &str) -> Result<()> {
    ensure!(
        Path::new(&outcome.header) == header,
        "the build did not use {}: {}",
        header.display(),
        outcome.reason
    );
    ensure!(
        outcome.code.contains(&format!("from CUDA {release}.")),
        "the bindings are not of CUDA {release}"
    );
    Ok(())
}
