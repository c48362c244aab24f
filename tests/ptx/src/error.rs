//! What can go wrong in parsing and in running.

/// Text that is not well-formed PTX. It displays as a compiler's log.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("ptx input, line {line}; fatal : {message}")]
pub struct ParseError {
    /// The line, counted from 1.
    pub line: u32,
    /// What is wrong there.
    pub message: String,
}

impl ParseError {
    pub(crate) fn defined_twice(name: &str, line: u32) -> Self {
        let message = format!("'{name}' is defined twice");
        Self { line, message }
    }
}

/// Why a launch stopped early.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Fault {
    /// An access outside the memory that the kernel can reach, or through a bad texture or surface handle.
    #[error("illegal access at address {0:#x}")]
    IllegalAddress(u64),
    /// An access beyond the block's shared memory.
    #[error("access at byte {offset} of shared memory, of which the block has {bytes} bytes")]
    OutsideShared {
        /// Where the access begins.
        offset: u64,
        /// The declared and the dynamic bytes together.
        bytes: usize,
    },
    /// An access whose address is not a multiple of its size.
    #[error("misaligned access at address {0:#x}")]
    MisalignedAddress(u64),
    /// The kernel ran `trap`.
    #[error("the kernel trapped")]
    Trap,
    /// An index of a span or a view of `cuda_safe.cuh` failed its check.
    #[error(
        "index {index} is out of bounds for length {len}, in block {block:?}, thread {thread:?}"
    )]
    BadIndex {
        /// The index.
        index: i64,
        /// The length of the span, or of the view's axis.
        len: u64,
        /// The block's place in the grid.
        block: [u32; 3],
        /// The thread's place in the block.
        thread: [u32; 3],
    },
    /// An `assert` failed. The text says where, as a GPU prints it.
    #[error("{0}")]
    Assert(String),
    /// A limit of the interpreter, and no fault of the kernel.
    #[error("`{instruction}` on line {line} of the PTX is not simulated")]
    Unsupported {
        /// The line of the instruction, counted from 1.
        line: u32,
        /// The instruction's name and modifiers.
        instruction: String,
    },
    /// The [`Launch`](crate::Launch) does not fit the kernel.
    #[error("invalid launch: {0}")]
    InvalidLaunch(String),
}
