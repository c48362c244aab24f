//! What to do about a header that was not found. Pure.

use crate::message::brief;
use crate::nvrtc::version::Version;
use std::path::PathBuf;

/// How the names of NVIDIA's headers start, with the wheel that has them. The first match counts.
const WHEELS: [(&[&str], &str); 3] = [
    (&["cuda/", "nv/", "cub/", "thrust/"], "nvidia-cuda-cccl"),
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

/// Returns how to supply the header that a failure's log misses, if it misses one.
pub(in crate::nvrtc) fn advice(log: &str, nvrtc: Version, toolkit: &[PathBuf]) -> Option<String> {
    let name = log.split_once(" open source file \"")?.1.split_once('"')?.0;
    let ours = "name its folder with CompileOptions::include_dir";
    let wheel = WHEELS
        .iter()
        .find(|(starts, _)| starts.iter().any(|start| name.starts_with(start)));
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
        None if !name.contains(['.', '/']) => format!(
            "NVRTC has no C++ library, so include <cuda/std/{}> if libcu++ has that, or {ours}",
            brief(name)
        ),
        None => format!("{ours}, or give its text with CompileOptions::header"),
    };
    Some(format!(
        "the header {:?} was not found; {remedy}",
        brief(name)
    ))
}

#[cfg(test)]
mod tests {
    use super::{Version, advice};

    #[test]
    fn the_advice_names_the_wheel_of_the_compilers_release() {
        for (name, major, expected) in [
            ("cuda_fp16.h", 12, "wheel nvidia-cuda-runtime-cu12 "),
            ("cuda/barrier", 13, "wheel nvidia-cuda-cccl "),
            ("crt/mma.h", 11, "wheel nvidia-cuda-nvcc-cu11 "),
            ("crt/mma.h", 13, "wheel nvidia-cuda-crt "),
        ] {
            let log =
                format!("a.cu(1): catastrophic error: could not open source file \"{name}\" (no");
            let advice = advice(&log, Version::new(major, 0), &[]).unwrap();
            assert!(advice.contains(expected), "{advice}");
        }
    }
}
