//! NVRTC 11.8 declares `__dp4a`, `__dp2a_lo` and `__dp2a_hi`, and defines none of them. Pure.

#![forbid(unsafe_code)]

use super::Compiled;
use crate::{Error, Result};

/// Goes after a source, so that the lines in the log keep their numbers.
pub(super) const DEFINITIONS: &str = r#"

#define CUDA_SAFE_DOT(NAME, INSTRUCTION, WORD, LEFT, RIGHT)                               \
    inline __device__ WORD NAME(WORD a, WORD b, WORD sum) {                               \
        asm(INSTRUCTION " %0, %1, %2, %0;" : "+r"(sum) : "r"(a), "r"(b));                 \
        return sum;                                                                       \
    }                                                                                     \
    inline __device__ WORD NAME(LEFT a, RIGHT b, WORD sum) {                              \
        WORD words[2];                                                                    \
        memcpy(&words[0], &a, 4);                                                         \
        memcpy(&words[1], &b, 4);                                                         \
        return NAME(words[0], words[1], sum);                                             \
    }
CUDA_SAFE_DOT(__dp4a, "dp4a.s32.s32", int, char4, char4)
CUDA_SAFE_DOT(__dp4a, "dp4a.u32.u32", unsigned, uchar4, uchar4)
CUDA_SAFE_DOT(__dp2a_lo, "dp2a.lo.s32.s32", int, short2, char4)
CUDA_SAFE_DOT(__dp2a_lo, "dp2a.lo.u32.u32", unsigned, ushort2, uchar4)
CUDA_SAFE_DOT(__dp2a_hi, "dp2a.hi.s32.s32", int, short2, char4)
CUDA_SAFE_DOT(__dp2a_hi, "dp2a.hi.u32.u32", unsigned, ushort2, uchar4)
"#;

/// Returns whether a compilation has called one of them, and found no definition.
pub(super) fn are_missing(outcome: &Result<Compiled>) -> bool {
    let (text, complaint) = match outcome {
        Ok(compiled) => (&compiled.ptx, ".extern .func"),
        Err(Error::Compile { log, .. }) => (log, "Unresolved extern function"),
        Err(_) => return false,
    };
    let names_one = |line: &str| line.contains("_Z6__dp4a") || line.contains("_Z9__dp2a_");
    (text.lines()).any(|line| line.contains(complaint) && names_one(line))
}
