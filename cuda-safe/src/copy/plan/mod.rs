//! Which engine runs a copy, and in what pieces. Pure.

#![forbid(unsafe_code)]

mod chunks;
pub(super) mod kernel;
mod pieces;
#[cfg(test)]
mod tests;
mod thresholds;

pub(super) use chunks::Chunks;
pub(super) use pieces::{Grid, Pieces, Pitches};
use thresholds::queues_faster;
pub(super) use thresholds::{
    LONG_ROW, Residence, batch_beats_driver, beats_driver, bytes_in_flight,
};

use crate::layout::Geometry;

/// What carries a copy out. See [`Stream::copy_engine`](crate::Stream::copy_engine).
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
    /// A few threads and pinned bounce buffers: for large copies of ordinary host memory.
    Staged,
    /// The CPU: between ordinary host memory and any host memory.
    Host,
}

/// How far a side is from the stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Distance {
    Own,
    SameGpu,
    OtherGpu,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Side {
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
    pub(super) fn distance(self) -> Distance {
        match self {
            Self::Pageable | Self::Pinned => Distance::Own,
            Self::Device { distance, .. } | Self::Array(distance) => distance,
        }
    }

    #[inline]
    pub(super) fn on_host(self) -> bool {
        matches!(self, Self::Pageable | Self::Pinned)
    }

    #[inline]
    pub(super) fn for_kernel(self) -> Option<Residence> {
        match self {
            Self::Pinned => Some(Residence::Pinned),
            Self::Device {
                reachable: true, ..
            } => Some(Residence::Device),
            _ => None,
        }
    }

    /// Plain copies fail on another GPU's pool memory that has not been opened to this one.
    pub(super) fn needs_peer_call(self) -> bool {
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

/// What the caller has asked for, as far as this driver can give it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Request {
    Fastest,
    PlainCalls,
    AttributeCalls,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Route {
    pub(super) dst: Side,
    pub(super) src: Side,
    pub(super) capturing: bool,
    /// Where pinned memory has another address on the GPU, as under WSL2, the driver's batch calls are
    /// reported to fault on the host's. Any slice may be pinned memory.
    pub(super) batches_host_memory: bool,
    /// The built-in kernels have been loaded, so using one costs no compilation.
    pub(super) has_kernels: bool,
}

/// At these sizes staging takes 0.8 to 1.04 of the driver's time on an H200, with the host buffer in
/// the cache. It gains from there on.
const STAGED_UPLOAD: usize = 8 << 20;
const STAGED_DOWNLOAD: usize = 16 << 20;

/// A layout that would take the driver this many calls is staged from this size on.
const STAGED_SCATTER: (usize, usize) = (64, 64 << 10);

/// A graph's update cannot change the address of a strided copy by the driver, and can that of a kernel.
/// Over the bus, only small copies are worth a kernel for that.
fn stays_updatable(geometry: &Geometry, to: Residence, from: Residence) -> bool {
    let is_on_device = (to, from) == (Residence::Device, Residence::Device);
    !geometry.axes.is_empty() && (is_on_device || geometry.bytes() <= 64 << 10)
}

impl Route {
    #[inline]
    pub(super) fn distance(self) -> Distance {
        self.dst.distance().max(self.src.distance())
    }

    #[inline]
    pub(super) fn is_host_to_host(self) -> bool {
        self.dst.on_host() && self.src.on_host()
    }

    /// Returns whether the driver's batch calls, and those with attributes, can take the copy.
    pub(super) fn suits_batch_calls(self) -> bool {
        let has_host_side = self.dst.on_host() || self.src.on_host();
        self.distance() != Distance::OtherGpu
            && !self.is_host_to_host()
            && (self.batches_host_memory || !has_host_side)
    }

    /// `calls` counts the driver calls that the copy would take, and `threads` those for staging.
    #[inline(always)]
    pub(super) fn choose(
        self,
        geometry: &Geometry,
        request: Request,
        calls: impl Fn() -> usize,
        threads: impl Fn() -> usize,
    ) -> Engine {
        let Self { dst, src, .. } = self;
        if self.is_host_to_host() && (dst == Side::Pageable || src == Side::Pageable) {
            return Engine::Host;
        }
        let Geometry { width, axes, .. } = geometry;
        let calls = || if axes.is_empty() { 1 } else { calls() };
        let stages = |device: Side, threshold: usize| {
            let bytes = geometry.bytes();
            matches!(
                device,
                Side::Device {
                    distance: Distance::Own | Distance::SameGpu,
                    ..
                }
            ) && bytes >= STAGED_SCATTER.1
                && ((bytes >= threshold && threads() > 1)
                    || (calls() >= STAGED_SCATTER.0 && threads() > 0))
        };
        match (request, dst.for_kernel(), src.for_kernel()) {
            (Request::AttributeCalls, ..) if self.suits_batch_calls() => Engine::Attributes,
            (Request::Fastest, Some(to), Some(from))
                if beats_driver(geometry.dst, geometry.src, *width, axes, to, from)
                    || (self.has_kernels && queues_faster(axes, to, from))
                    || (self.capturing
                        && self.distance() == Distance::Own
                        && stays_updatable(geometry, to, from))
                    || calls() > 1 =>
            {
                Engine::Kernel
            }
            (Request::Fastest, ..) if src == Side::Pageable && stages(dst, STAGED_UPLOAD) => {
                Engine::Staged
            }
            (Request::Fastest, ..) if dst == Side::Pageable && stages(src, STAGED_DOWNLOAD) => {
                Engine::Staged
            }
            _ => self.driver_engine(),
        }
    }

    /// Returns the engine that can do any copy to or from a GPU.
    #[inline]
    pub(super) fn driver_engine(self) -> Engine {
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
