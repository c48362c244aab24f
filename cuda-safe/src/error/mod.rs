//! The one error type.

mod memory_report;
mod refused;

pub use memory_report::MemoryReport;
pub use refused::Refused;

use cuda_safe_compile as compile;
use cuda_sys::{CUresult, LoadError, Unavailable, Version};
use memory_report::size;
use std::fmt;

pub(crate) use compile::message::brief;

/// The result of a call into this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Everything that can go wrong.
///
/// Bad input is refused before any work is queued. Any call on a handle can also fail with
/// [`ContextDestroyed`](Self::ContextDestroyed), [`Fault`](Self::Fault), [`Forked`](Self::Forked),
/// [`Reentrant`](Self::Reentrant) or [`Driver`](Self::Driver), so the `# Errors` sections leave those
/// out.
///
/// `Debug` prints the same sentence as `Display`, so that an error returned from `main` is readable.
#[derive(thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// No usable driver was found.
    #[error(transparent)]
    NoDriver(&'static LoadError),

    /// No usable NVRTC was found. The message lists what was tried.
    #[error("{0}")]
    NoCompiler(String),

    /// The driver is too old for what was asked, or lacks a function that its release should have.
    #[error(fmt = unsupported)]
    #[non_exhaustive]
    Unsupported {
        /// The feature or the driver function.
        what: &'static str,
        /// The first release that has it.
        needs: Version,
        /// The driver's release.
        found: Version,
        /// What to do instead.
        remedy: &'static str,
    },

    /// A driver call failed. The context is still usable.
    #[error(
        "{call} failed with {code}{}{}",
        explanation(call, *.code),
        .log.as_ref().map_or(String::new(), |log| format!("; the driver says: {log}"))
    )]
    #[non_exhaustive]
    Driver {
        /// The driver function.
        call: &'static str,
        /// What it returned.
        code: CUresult,
        /// The reason that the driver has logged, if any. Drivers before 12.9 keep no log.
        log: Option<String>,
    },

    /// The simulated driver lacks something that a GPU has, such as an instruction. The context is
    /// still usable. A kernel that stopped has written part of its results.
    #[error("not simulated: {0}; run this on a GPU")]
    NotSimulated(String),

    /// The GPU faulted. Nothing in this context will work again.
    #[error(
        "{call} reported {code}, a fatal GPU fault that may come from earlier work; {}",
        .cause.unwrap_or("restart the process, and run it under compute-sanitizer to find the kernel")
    )]
    #[non_exhaustive]
    Fault {
        /// The driver function that noticed the fault.
        call: &'static str,
        /// The kind of fault.
        code: CUresult,
        /// On the simulator, the kernel and the index, if a bad one stopped it.
        cause: Option<&'static str>,
    },

    /// There is not enough memory, even after all that was idle or on its way out has been given back. The
    /// context is still usable.
    #[error(fmt = out_of_memory)]
    #[non_exhaustive]
    OutOfMemory {
        /// What asked for the memory.
        call: &'static str,
        /// How much, where that is known.
        bytes: Option<usize>,
        /// Who held the memory then, unless it is ordinary host memory that is short.
        report: Option<Box<MemoryReport>>,
    },

    /// A [host callback](crate::Stream::call_on_host) panicked, with this message. The stream has gone on, and
    /// its later work has run without what the callback left undone. Only the first wait returns this.
    #[error("a host callback of this stream panicked: {0}")]
    CallbackPanicked(String),

    /// The context of a handle was reset or destroyed.
    #[error("the context was reset or destroyed; get a new context and create this handle again")]
    ContextDestroyed,

    /// The current context belongs to another library, so this crate cannot keep it alive.
    #[error(
        "the current context was created by another library, which could destroy it at any time; \
         adopt it with Context::from_raw"
    )]
    ForeignContext,

    /// The process is a fork of one that had used CUDA.
    #[error(
        "CUDA cannot be used in a forked child of a process that has used it; \
         fork before the first CUDA call, or exec a new program"
    )]
    Forked,

    /// The call was made inside a host callback, or inside the closure of [`Stream::lend`](crate::Stream::lend).
    #[error("cuda-safe cannot be called inside {0}; make the call before or after it")]
    Reentrant(&'static str),

    /// The call cannot be combined with a graph capture. The capture goes on.
    #[error("{0}")]
    Capture(&'static str),

    /// The call would touch pinned memory on which the host holds a conflicting guard. One that was
    /// forgotten counts for good.
    #[error("the host has a guard on pinned memory that this call needs; drop the guard first")]
    HostGuard,

    /// The call would touch memory that is out on a conflicting [`Loan`](crate::Loan).
    #[error("memory that this call needs is lent to another library; drop the Loan first")]
    Lent,

    /// The call would run into a known defect of the driver.
    #[error("{0}")]
    DriverDefect(&'static str),

    /// The two sides of a copy differ in shape.
    #[error("cannot copy shape {} into shape {}", brief_list(.src), brief_list(.dst))]
    #[non_exhaustive]
    ShapeMismatch {
        /// The destination's shape.
        dst: Vec<usize>,
        /// The source's shape.
        src: Vec<usize>,
    },

    /// A range, a slice or a layout reaches outside its memory.
    #[error("{0}")]
    OutOfBounds(String),

    /// Memory would be written while the same operation also reads or writes it elsewhere.
    #[error("{0}")]
    Overlap(String),

    /// Any other bad argument.
    #[error("{0}")]
    InvalidArgument(String),

    /// GPU code could not be compiled or loaded. The message has the first errors of the log.
    #[error("{reason}{}", compile::message::excerpt(log))]
    #[non_exhaustive]
    Compile {
        /// What went wrong, and the remedy if there is one.
        reason: String,
        /// The compiler's whole output.
        log: String,
    },

    /// The operating system refused something, such as reading a file.
    #[error("cannot {what}: {cause}")]
    #[non_exhaustive]
    Io {
        /// What was tried.
        what: String,
        /// The operating system's error.
        #[source]
        cause: std::io::Error,
    },

    /// An error of the caller's own, from [`Error::other`].
    #[error(transparent)]
    Other(Box<dyn std::error::Error + Send + Sync>),
}

/// The remedy for a missing function, where the driver is older than that.
const UPDATE: &str = "update the driver";

fn unsupported(
    what: &str,
    needs: &Version,
    found: &Version,
    remedy: &str,
    f: &mut fmt::Formatter<'_>,
) -> fmt::Result {
    write!(
        f,
        "{what} needs a CUDA {needs} driver and this one is {found}"
    )?;
    if found >= needs {
        f.write_str(
            ", yet it lacks a function for that, which a profiler or another library may be hiding",
        )?;
    }
    match found >= needs && remedy == UPDATE {
        true => Ok(()),
        false => write!(f, "; {remedy}"),
    }
}

fn out_of_memory(
    call: &str,
    bytes: &Option<usize>,
    report: &Option<Box<MemoryReport>>,
    f: &mut fmt::Formatter<'_>,
) -> fmt::Result {
    write!(f, "out of memory in {call}")?;
    (bytes.iter()).try_for_each(|&bytes| write!(f, " for {}", size(bytes)))?;
    report.iter().try_for_each(|report| write!(f, ": {report}"))
}

/// Returns what the driver's code means, where it is about how the machine is set up.
fn explanation(call: &str, code: CUresult) -> &'static str {
    match (call, code) {
        (_, CUresult::CUDA_ERROR_DEVICE_UNAVAILABLE) => {
            ": the GPU takes no further context, most likely because it is in exclusive-process or \
             prohibited mode (see nvidia-smi -q -d COMPUTE); use Device::primary_context alone, while no \
             other process has the GPU"
        }
        (
            "cuMemHostRegister_v2",
            CUresult::CUDA_ERROR_NOT_SUPPORTED | CUresult::CUDA_ERROR_EXTERNAL_DEVICE,
        ) => {
            ": this system cannot pin host memory for the GPU; copy from and to ordinary slices instead"
        }
        ("cuMemHostRegister_v2", CUresult::CUDA_ERROR_INVALID_VALUE) => {
            ": the system cannot pin this memory, as is usual for a file that is mapped for writing; \
             pin a read-only mapping with Context::pin_read_only"
        }
        (_, CUresult::CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED) => {
            ": some of these bytes are pinned already; close the buffer that has them, as a drop unpins later"
        }
        ("cuDevicePrimaryCtxReset_v2", CUresult::CUDA_ERROR_NOT_PERMITTED) => {
            ": another library has a partition (a green context) of this GPU, and must destroy that first"
        }
        ("cuIpcOpenMemHandle_v2" | "cuIpcOpenEventHandle", _) => {
            ": the handle must come from another process on this machine, which still has what it exported"
        }
        ("cuMemExportToShareableHandle", CUresult::CUDA_ERROR_OPERATING_SYSTEM) => {
            ": the process has too few file descriptors left, and each piece of the buffer takes one; \
             raise the limit (ulimit -n), or grow the buffer in fewer steps"
        }
        ("cuMemImportFromShareableHandle", _) => {
            ": the descriptor must be one of exported GPU memory"
        }
        ("cuMemMap", CUresult::CUDA_ERROR_NOT_SUPPORTED) => {
            ": each piece must be given with exactly the size that it was exported with"
        }
        _ => "",
    }
}

impl Error {
    /// Not `From`: with any such impl, the compiler cannot infer this type at a `?` in callers' closures.
    pub(crate) fn from_compiler(error: compile::Error) -> Self {
        match error {
            compile::Error::NoCompiler(tried) => Self::NoCompiler(tried),
            compile::Error::InvalidArgument(reason) => Self::InvalidArgument(reason),
            compile::Error::Compile { reason, log, .. } => Self::Compile { reason, log },
            compile::Error::Io { what, cause, .. } => Self::Io { what, cause },
            compile::Error::OutOfMemory(bytes) => Self::no_host_memory(bytes),
            other => Self::other(other),
        }
    }
}

/// Returns the start of a list of the caller's, such as a shape, for a message.
pub(crate) fn brief_list<T: fmt::Debug>(list: &[T]) -> String {
    const SHOWN: usize = 12;
    match list.len() {
        0..=SHOWN => format!("{list:?}"),
        len => format!("{:?} and {} more", &list[..SHOWN], len - SHOWN),
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl Error {
    /// Wraps any error, for a closure that has to return this type.
    pub fn other(error: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Self {
        Self::Other(error.into())
    }

    /// Returns whether this is an ordinary driver failure with that code.
    pub(crate) fn is(&self, wanted: CUresult) -> bool {
        matches!(self, Self::Driver { code, .. } if *code == wanted)
    }

    /// Returns whether the context can run nothing more, so that trying again is pointless.
    pub fn is_fatal(&self) -> bool {
        matches!(
            self,
            Self::ContextDestroyed | Self::Fault { .. } | Self::Forked
        )
    }

    pub(crate) fn no_host_memory(bytes: usize) -> Self {
        Self::OutOfMemory {
            call: "a host allocation",
            bytes: Some(bytes),
            report: None,
        }
    }

    pub(crate) fn out_of_memory(call: &'static str) -> Self {
        Self::OutOfMemory {
            call,
            bytes: None,
            report: None,
        }
    }

    pub(crate) fn unavailable(missing: Unavailable) -> Self {
        match cuda_sys::load() {
            Err(error) => Self::NoDriver(error),
            Ok(driver) => Self::Unsupported {
                what: missing.function(),
                needs: missing.needs(),
                found: driver.version(),
                remedy: UPDATE,
            },
        }
    }
}

/// Builds an [`Error::InvalidArgument`] from a format string.
macro_rules! invalid {
    ($($message:tt)*) => {
        $crate::Error::InvalidArgument(format!($($message)*))
    };
}
pub(crate) use invalid;
