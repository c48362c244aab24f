//! Turns `cuda.h` into the crate's bindings. `build.rs` and `cargo xtask bindgen` share it.
//!
//! bindgen reads the header, `parse` reduces its output to the plain data of `api`, and `render`
//! writes that out. So the text depends on no formatter, and on no version of one. Clang's target is fixed, and no
//! system header is read.
//!
//! Signatures come from `cuda.h`, read with the macro that makes it declare every exported form. Releases come from the
//! names in `cudaTypedefs.h`. A function that is not listed there is given the header's own release.

pub mod api;
pub mod clang;
pub mod header;
pub mod inventory;
pub mod locate;
mod parse;
mod render;

use anyhow::{Result, ensure};
use api::{Api, Release};
use header::Header;
use inventory::Inventory;

/// The oldest release whose header a build uses: it declares all that `cuda-safe` calls.
pub const BASELINE_RELEASE: Release = Release(13020);

/// The contract of [`BASELINE_RELEASE`], an entry to a line.
pub const BASELINE: &str = include_str!("../snapshot/baseline.txt");

/// Describes the API that a header of any release declares.
pub fn describe(header: &Header) -> Result<Api> {
    parse::api(header, &clang::run_bindgen(header)?)
}

/// Generates bindings that can stand in for the snapshot, or says why this header gives none.
pub fn usable_bindings(header: &Header, snapshot: &str) -> Result<String> {
    ensure!(
        header.release >= BASELINE_RELEASE,
        "it is from CUDA {}, and the bindings need {BASELINE_RELEASE} or later",
        header.release
    );
    let code = describe(header)?.to_string();
    let lost = losses(&code, snapshot);
    ensure!(
        lost.is_empty(),
        "it drops or changes {} of the declarations of CUDA {BASELINE_RELEASE}: {}",
        lost.len(),
        lost[..lost.len().min(5)].join("; ")
    );
    Ok(code)
}

/// What `code` lacks of all that the baseline and the snapshot both offer, which is all that a
/// dependent crate can count on.
pub fn losses(code: &str, snapshot: &str) -> Vec<&'static str> {
    let [offered, kept] = [code, snapshot].map(|text| Inventory::of(text).contract());
    BASELINE
        .lines()
        .filter(|entry| kept.contains(*entry) && !offered.contains(*entry))
        .collect()
}
