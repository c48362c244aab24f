//! What the compiler is told. Pure.

#![forbid(unsafe_code)]

use super::cache::Cache;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

/// What to compile for. An architecture among the [options](CompileOptions::option) replaces it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Target<'a> {
    /// An architecture by NVRTC's name: `sm_90` for PTX and machine code, or `compute_75` for PTX alone.
    Named(&'a str),
    /// A GPU by its compute capability. It gets machine code where NVRTC can make that, and else the
    /// newest PTX that it runs.
    Gpu {
        /// The 8 of 8.6.
        major: u32,
        /// The 6 of 8.6.
        minor: u32,
    },
}

/// The options and headers of a compilation.
///
/// ```
/// # use cuda_safe_compile::CompileOptions;
/// let options = CompileOptions::new()
///     .name("blur.cu")
///     .option("--use_fast_math")
///     .header("radius.h", "#define RADIUS 2")
///     .include_dir("kernels/include");
/// ```
///
/// # Standard headers
///
/// NVRTC comes with no C or C++ library, so this crate has the parts that kernels use. Each header also has its C++ name,
/// such as `<cstdint>`, and declares its names both globally and in `std`.
///
/// | Header | Has |
/// |---|---|
/// | `stdint.h`, `inttypes.h` | The integer types, their limits, and macros such as `UINT64_C` and `PRIu64`. `int64_t` is `long long`, as in NVIDIA's headers under NVRTC. |
/// | `stddef.h` | `size_t`, `ptrdiff_t`, `nullptr_t`, `max_align_t`, `offsetof` |
/// | `limits.h`, `float.h` | The limits of the integers, `float` and `double` |
/// | `math.h` | The GPU's functions, which compute in `double` for integers and mixed types; `INFINITY`, `NAN`, and constants such as `M_PI` |
/// | `stdlib.h` | `malloc`, `free`, `abs`, and the types `ushort`, `uint` and `ulong` |
/// | `assert.h` | `assert`, which follows `NDEBUG` as it is at each `#include` |
/// | `stdio.h`, `string.h`, `stdbool.h` | `printf`, `memcpy`, `memset` |
///
/// As with nvcc, `<cuda_runtime.h>` brings `stdint.h`, `stdlib.h`, `limits.h`, `math.h` and `string.h` along. Outside `std`,
/// NVRTC's own `pow(float, int)` gives a `float`, and its `isnan`, `isinf`, `isfinite` and `signbit` give an `int`.
///
/// NVIDIA's headers come from NVRTC's own installation, another toolkit or Python environment, or `/usr/include`: whichever is
/// nearest to NVRTC's release, and among equals the first. Those of a library come in a wheel of its own, such as `nvidia-curand`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
#[must_use]
pub struct CompileOptions {
    name: Option<PathBuf>,
    pub(super) headers: BTreeMap<String, String>,
    pub(super) options: Vec<String>,
    pub(super) include_dirs: Vec<PathBuf>,
    pub(super) instances: BTreeSet<String>,
    pub(super) cache: Option<Cache>,
    pub(super) has_own_probes: bool,
}

impl CompileOptions {
    /// Returns the defaults: C++17, and no cache.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the file name under which the log reports the source.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.name = Some(name.into().into());
        self
    }

    /// Adds one of NVRTC's options, such as `-DSIZE=4` or `--std=c++20`. An architecture, such as
    /// `-arch=sm_90a`, replaces the GPU's.
    pub fn option(mut self, option: impl Into<String>) -> Self {
        self.options.push(option.into());
        self
    }

    /// Makes `#include "name"` give `text`. It replaces an earlier header of that name.
    ///
    /// `cuda_safe.cuh`, which declares the struct for a view, is always there.
    pub fn header(mut self, name: impl Into<String>, text: impl Into<String>) -> Self {
        self.headers.insert(name.into(), text.into());
        self
    }

    /// Adds a folder in which `#include` looks. It comes before the standard headers and NVIDIA's, which
    /// need no option.
    pub fn include_dir(mut self, folder: impl AsRef<Path>) -> Self {
        self.include_dirs.push(folder.as_ref().into());
        self
    }

    /// Compiles a kernel by its name in C++, such as `add<float>` or `image::blur`, and makes
    /// `Module::function` take that name. For a variable and
    /// `Module::global`, give its address, as in `&table<float>`.
    #[doc(alias("nvrtcAddNameExpression", "template"))]
    pub fn instantiate(mut self, name: impl Into<String>) -> Self {
        self.instances.insert(name.into());
        self
    }

    /// Keeps results in `folder`, and takes one from there if the source, the files that it includes,
    /// the options, the GPU's architecture and the compiler are all the same.
    ///
    /// Processes may share the folder. Those results that were used longest ago are removed to keep
    /// it within `max_bytes`. Its contents are loaded as code, so nobody whom you do not trust may be
    /// able to write there. A damaged entry is compiled again, and a folder that cannot be written only
    /// logs a warning. Other files in the folder are left alone.
    ///
    /// Where only the compiler can tell what a program depends on, it is compiled every time, with a warning:
    ///
    /// - It has `#include_next`, or gives a macro to `#include`. Thrust does so only among its own files, and is
    ///   cached by the sizes and times of NVIDIA's headers.
    /// - It has a `__has_include` that is inside a macro, is given one, or could be pasted together by one.
    /// - It uses `__DATE__` or `__TIME__`.
    /// - It might hide an `#include`: it has a trigraph, or the word in a raw string or in a comment of several lines
    ///   that starts after code.
    /// - An option may read other files, as `-pch` does, or is one that this crate does not know.
    pub fn cache(mut self, folder: impl AsRef<Path>, max_bytes: u64) -> Self {
        // An empty path cannot be listed.
        let folder = Path::new(".").join(folder);
        self.cache = Some(Cache { folder, max_bytes });
        self
    }

    /// For a source that asks for its kernels' signatures itself.
    pub(crate) fn with_own_probes(self) -> Self {
        Self {
            has_own_probes: true,
            ..self
        }
    }

    pub(crate) fn for_file(&self, path: &Path) -> Self {
        Self {
            name: Some(path.into()),
            ..self.clone()
        }
    }

    pub(super) fn source_name(&self) -> &Path {
        self.name.as_deref().unwrap_or(Path::new("source.cu"))
    }
}
