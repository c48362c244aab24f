//! A simulated CUDA driver, and the handle through which a test controls it.
//!
//! [`library`] gives the file to name in `CUDA_SYS_DRIVER`, and [`Sim::attach`] reaches the simulator behind that
//! file. `README.md` describes what is simulated.

mod control;
mod library;

pub use control::{BadAccess, Launch, Mark, Scalar, Sim};
pub use library::{RELEASES, install, library};
