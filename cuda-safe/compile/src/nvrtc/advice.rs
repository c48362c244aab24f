//! What to do about a compilation that failed. Pure.

#![forbid(unsafe_code)]

use super::version::Version;
use crate::message::brief;
use std::path::{Path, PathBuf};

/// How the names of NVIDIA's headers start, with the wheel that has them. The first match counts.
const WHEELS: [(&[&str], &str); 4] = [
    (&["cuda/", "nv/", "cub/", "thrust/"], "nvidia-cuda-cccl"),
    (&["curand"], "nvidia-curand"),
    (&["crt/"], "nvidia-cuda-nvcc"),
    (
        &[
            "cuda.h",
            "cuda_",
            "cuComplex.h",
            "cooperative_groups",
            "mma.h",
            "vector_",
            "device_",
            "math_constants.h",
        ],
        "nvidia-cuda-runtime",
    ),
];

const HOST_HEADERS: [&str; 5] = ["omp.h", "pthread.h", "time.h", "unistd.h", "windows.h"];
const NO_HOST_CODE: &str =
    "NVRTC takes no host code, so keep that in another file or inside #ifndef __CUDACC_RTC__";

/// Returns the remedy for a failure, if its log shows a usual cause.
pub(super) fn for_log(log: &str, nvrtc: Version, toolkit: &[PathBuf]) -> Option<String> {
    let host_code = || {
        format!(
            "{NO_HOST_CODE}. Mark what kernels use as __device__, or add the option \
             -default-device, as <cuda.h> needs"
        )
    };
    missing_header(log, nvrtc, toolkit)
        .or_else(|| log.contains("allowed in JIT mode").then(host_code))
}

/// Returns an included file that was too large, and the refusal that stood in for its text.
pub(super) fn file_above_the_limit(log: &str) -> Option<(&str, &str)> {
    log.lines().find_map(|line| {
        let (file, refusal) = line.split_once("(1): catastrophic error: #error directive: ")?;
        refusal
            .ends_with(crate::text::TEXT.name)
            .then_some((file, refusal))
    })
}

fn missing_header(log: &str, nvrtc: Version, toolkit: &[PathBuf]) -> Option<String> {
    let (before, after) = log.split_once(" open source file \"")?;
    let name = after.split_once('"')?.0;
    let line = before.lines().next_back()?;
    let includer = Path::new(line.rsplit_once('(').map_or("", |(file, _)| file));
    let ours = "name its folder with CompileOptions::include_dir";
    let wheel = WHEELS
        .iter()
        .find(|(starts, _)| starts.iter().any(|start| name.starts_with(start)));
    let is_nvidias = toolkit.iter().any(|folder| includer.starts_with(folder))
        || includer
            .iter()
            .any(|part| part == "cub" || part == "thrust");
    let is_of_the_host =
        !name.contains(['.', '/']) || name.starts_with("sys/") || HOST_HEADERS.contains(&name);
    let remedy = match wheel {
        Some(&(_, wheel)) => {
            let wheel = match (wheel, nvrtc.major) {
                (_, major @ ..13) => format!("{wheel}-cu{major}"),
                ("nvidia-cuda-nvcc", _) => "nvidia-cuda-crt".into(),
                _ => wheel.into(),
            };
            let searched = match toolkit.first() {
                Some(folder) => format!("it is not among NVIDIA's headers in {}", folder.display()),
                None => "NVIDIA's headers were not found".into(),
            };
            format!(
                "{searched}, so install the CUDA {nvrtc} toolkit and set CUDA_HOME, or install the \
                 wheel {wheel} beside NVRTC's, or {ours}"
            )
        }
        None if is_of_the_host && is_nvidias => format!(
            "NVIDIA's {} needs it, and so is not for NVRTC, which takes no host code; include only \
             headers of device code, such as <cub/block/block_reduce.cuh> of a recent release",
            includer.file_name()?.display()
        ),
        None if !name.contains(['.', '/']) => format!(
            "NVRTC has no C++ library, so include <cuda/std/{}> if libcu++ has that, or {ours}. {NO_HOST_CODE}",
            brief(name)
        ),
        None if is_of_the_host => format!("{NO_HOST_CODE}, or {ours}"),
        None => format!("{ours}, or give its text with CompileOptions::header"),
    };
    Some(format!(
        "the header {:?} was not found; {remedy}",
        brief(name)
    ))
}

#[cfg(test)]
mod tests {
    use super::{Version, for_log};

    #[test]
    fn the_advice_names_the_wheel_of_the_compilers_release() {
        for (name, major, expected) in [
            ("cuda_fp16.h", 12, "wheel nvidia-cuda-runtime-cu12 "),
            ("cuda/barrier", 13, "wheel nvidia-cuda-cccl "),
            ("curand_kernel.h", 12, "wheel nvidia-curand-cu12 "),
            ("curand_kernel.h", 13, "wheel nvidia-curand "),
            ("crt/mma.h", 11, "wheel nvidia-cuda-nvcc-cu11 "),
            ("crt/mma.h", 13, "wheel nvidia-cuda-crt "),
        ] {
            let log =
                format!("a.cu(1): catastrophic error: could not open source file \"{name}\" (no");
            let advice = for_log(&log, Version::new(major, 0), &[]).unwrap();
            assert!(advice.contains(expected), "{advice}");
        }
    }
}
