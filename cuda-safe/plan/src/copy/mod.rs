//! Which engine runs a copy, and in what pieces.

mod choice;
mod choose;
mod chunks;
mod host;
pub mod kernel;
mod pieces;
pub mod races;
#[cfg(test)]
mod tests;
mod thresholds;

pub use choice::{Choice, PlanInputs, Staging};
pub use chunks::Chunks;
pub use host::{BUFFERED_UPLOAD, STAGED_IN_BATCH};
pub use pieces::{Grid, Pieces, Pitches};
pub use thresholds::{LONG_ROW, Residence, batch_beats_driver, bytes_in_flight};

use crate::layout::Axis;

/// What carries a copy's bytes from one place to the other. See `Stream::copy_engine`.
///
/// Where that cannot take the layout, the CPU or a built-in kernel rearranges them at one end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Engine {
    /// The driver's flat or 3D copy.
    Driver,
    /// The driver's calls for copies between contexts.
    Peer,
    /// The driver's calls with attributes, or a batch of one where it has no others.
    Attributes,
    /// A built-in kernel: for narrow rows, steps and permuted axes.
    Kernel,
    /// A few threads, and buffers of the library's own: for large copies of ordinary host memory.
    Staged,
    /// The CPU: between ordinary host memory and any host memory.
    Host,
}

impl Engine {
    /// Returns the name of its variant, as a trace has it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Driver => "Driver",
            Self::Peer => "Peer",
            Self::Attributes => "Attributes",
            Self::Kernel => "Kernel",
            Self::Staged => "Staged",
            Self::Host => "Host",
        }
    }
}

/// Which engines a copy may use.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Engines {
    #[default]
    Fastest,
    DriverOnly,
}

/// How far a side is from the stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Distance {
    Own,
    SameGpu,
    OtherGpu,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Pageable,
    Pinned,
    /// `reachable` by the stream's kernels. `plain` if it is known not to be from a pool.
    Device {
        distance: Distance,
        reachable: bool,
        plain: bool,
    },
    Array(Distance),
}

impl Side {
    #[inline]
    pub fn distance(self) -> Distance {
        match self {
            Self::Pageable | Self::Pinned => Distance::Own,
            Self::Device { distance, .. } | Self::Array(distance) => distance,
        }
    }

    #[inline]
    pub fn on_host(self) -> bool {
        matches!(self, Self::Pageable | Self::Pinned)
    }

    #[inline]
    pub fn for_kernel(self) -> Option<Residence> {
        match self {
            Self::Pinned => Some(Residence::Pinned),
            Self::Device {
                reachable: true, ..
            } => Some(Residence::Device),
            _ => None,
        }
    }

    /// Plain copies fail on another GPU's pool memory that has not been opened to this one.
    pub fn needs_peer_call(self) -> bool {
        matches!(
            self,
            Self::Device {
                reachable: false,
                plain: false,
                ..
            }
        )
    }
}

/// One of a copy's two sides.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    Dst,
    Src,
}

impl End {
    #[inline]
    pub fn stride(self, axis: &Axis) -> isize {
        self.pick(axis.1, axis.2)
    }

    #[inline]
    pub fn pick<T>(self, dst: T, src: T) -> T {
        if self == Self::Dst { dst } else { src }
    }

    #[inline]
    pub fn other(self) -> Self {
        self.pick(Self::Src, Self::Dst)
    }
}

/// What the caller has asked for, as far as this driver can give it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Request {
    pub engines: Engines,
    pub has_attributes: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Route {
    pub dst: Side,
    pub src: Side,
    pub capturing: bool,
    /// Where pinned memory has another address on the GPU, as under WSL2, the driver's batch calls are
    /// reported to fault on the host's. Any slice may be pinned memory.
    pub batches_host_memory: bool,
    /// The kernels for small boxes have been loaded, so using one costs no compilation.
    pub has_kernels: bool,
}

impl Route {
    #[inline]
    pub fn distance(self) -> Distance {
        self.dst.distance().max(self.src.distance())
    }

    #[inline]
    pub fn is_host_to_host(self) -> bool {
        self.dst.on_host() && self.src.on_host()
    }

    /// Returns whether the driver's batch calls, and those with attributes, can take the copy.
    pub fn suits_batch_calls(self) -> bool {
        let has_host_side = self.dst.on_host() || self.src.on_host();
        self.distance() != Distance::OtherGpu
            && !self.is_host_to_host()
            && (self.batches_host_memory || !has_host_side)
    }

    /// Returns the side that is ordinary host memory, if one is.
    #[inline]
    pub fn pageable_end(self) -> Option<End> {
        [End::Src, End::Dst]
            .into_iter()
            .find(|end| end.pick(self.dst, self.src) == Side::Pageable)
    }

    /// Returns the engine that can do any copy to or from a GPU.
    #[inline]
    pub fn driver_engine(self) -> Engine {
        let is_array = |side| matches!(side, Side::Array(_));
        let plain_will_do = match self.distance() {
            Distance::Own => true,
            Distance::SameGpu => {
                (self.dst.on_host() || self.src.on_host())
                    && !is_array(self.dst)
                    && !is_array(self.src)
            }
            Distance::OtherGpu => false,
        };
        // The peer calls cannot be captured.
        if plain_will_do || self.capturing {
            Engine::Driver
        } else {
            Engine::Peer
        }
    }
}
