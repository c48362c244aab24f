//! Choosing how a copy runs.

use super::thresholds::{beats_driver, queues_faster};
use super::{
    Chunks, Distance, End, Engine, Engines, Grid, Pieces, Request, Residence, Route, Side,
};
use crate::layout::Geometry;

/// Up to this size a flat upload is left to the driver's own buffer. On an H100 it takes 1 MiB without
/// waiting for the stream, and waits at 6 MiB.
pub(in crate::copy) const BUFFERED_UPLOAD: usize = 2 << 20;

/// The least downloads and uploads that are staged. Pinning the buffers and starting the threads take
/// milliseconds, which one copy of the first size is worth, and many of the second.
const STAGED: [[usize; 2]; 2] = [[16 << 20, 4 << 20], [8 << 20, BUFFERED_UPLOAD + 1]];

/// A batch stages the copies of at least this size together.
pub(in crate::copy) const STAGED_IN_BATCH: usize = 128 << 10;

/// Below this size the CPU rearranges a host view sooner than a kernel could be queued behind it.
const SMALL_VIEW: usize = 64 << 10;

/// It reverses a run much faster, and so stays ahead up to this size.
const SMALL_REVERSAL: usize = 256 << 10;

/// From these sizes on, a view to download or to upload is packed in pinned memory, which saves the driver a copy.
const STAGED_VIEW: [usize; 2] = [32 << 10, SMALL_VIEW];

/// The CPU copies rows of this many bytes at full speed, in any order.
const WIDE_ROW: usize = 256;

/// The driver's batch call takes up to this many boxes of a copy with attributes.
const FEW_BOXES: usize = 64;

/// How a copy runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::copy) struct Way {
    pub(in crate::copy) engine: Engine,
    /// The CPU packs or unpacks the host side, and the engine sees it without gaps.
    pub(in crate::copy) packs: bool,
    pub(in crate::copy) relay: Option<Relay>,
}

/// The copy goes through a dense buffer on the stream's GPU, as two copies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::copy) struct Relay {
    /// The side in whose order the buffer is.
    pub(in crate::copy) follows: End,
    /// It only saves waiting for the stream.
    pub(in crate::copy) is_optional: bool,
}

/// What a context can do for ordinary host memory.
#[derive(Clone, Copy, Debug)]
pub(in crate::copy) struct Staging {
    pub(in crate::copy) threads: usize,
    /// So much has been copied that more is likely to follow.
    pub(in crate::copy) is_busy: bool,
    /// The bytes of all the copies that would be staged together, if this one is among several.
    pub(in crate::copy) together: usize,
}

/// What the choice depends on beyond the route. Most copies never ask.
pub(in crate::copy) trait Means {
    /// Returns what the driver allows of the destination and the source.
    fn grids(&self) -> [Grid; 2];
    fn staging(&self) -> Staging;
}

impl From<Engine> for Way {
    #[inline]
    fn from(engine: Engine) -> Self {
        Self {
            engine,
            packs: false,
            relay: None,
        }
    }
}

impl Relay {
    fn needed(follows: End) -> Self {
        Self {
            follows,
            is_optional: false,
        }
    }
}

/// A graph's update cannot change the address of a strided copy by the driver, and can that of a kernel.
/// Over the bus, only small copies are worth a kernel for that.
fn stays_updatable(geometry: &Geometry, to: Residence, from: Residence) -> bool {
    let is_on_device = (to, from) == (Residence::Device, Residence::Device);
    !geometry.axes.is_empty() && (is_on_device || geometry.bytes() <= 64 << 10)
}

#[inline(always)]
fn pieces(geometry: &Geometry, means: &impl Means) -> Pieces {
    let [dst, src] = means.grids();
    Pieces::new(geometry, dst, src)
}

/// Returns the copy between one side and a dense buffer in that side's order.
fn leg(geometry: &Geometry, end: End) -> Geometry {
    let (inward, outward) = Chunks::new(geometry, usize::MAX, end).legs(0, 0);
    end.pick(outward, inward)
}

/// Returns how many driver calls a `leg` takes.
fn calls_of_leg(leg: &Geometry, end: End, means: &impl Means) -> usize {
    let ([dst, src], dense) = (
        means.grids(),
        Grid::Linear {
            max_pitch: usize::MAX,
        },
    );
    Pieces::new(leg, end.pick(dst, dense), end.pick(dense, src)).count()
}

impl Route {
    #[inline(always)]
    pub(in crate::copy) fn choose(
        self,
        geometry: &Geometry,
        request: Request,
        means: &impl Means,
    ) -> Way {
        let (host, Geometry { width, axes, .. }) = (self.pageable_end(), geometry);
        if self.is_host_to_host() && host.is_some() {
            return Engine::Host.into();
        }
        let driver = match request.has_attributes && self.suits_batch_calls() {
            true => Engine::Attributes,
            false => self.driver_engine(),
        };
        let is_split = || !axes.is_empty() && pieces(geometry, means).count() > 1;
        match request.engines {
            Engines::DriverOnly => return driver.into(),
            Engines::PreferDriver if !is_split() => return driver.into(),
            Engines::PreferDriver if driver == Engine::Attributes => {
                let pieces = pieces(geometry, means);
                if pieces.count() < FEW_BOXES && !pieces.is_one_row() {
                    return driver.into();
                }
            }
            Engines::PreferDriver | Engines::Fastest => {}
        }
        match (self.dst.for_kernel(), self.src.for_kernel(), host) {
            (Some(to), Some(from), _) => {
                let is_own_capture = self.capturing && self.distance() == Distance::Own;
                let pays = beats_driver(geometry.dst, geometry.src, *width, axes, to, from)
                    || (self.has_kernels && queues_faster(axes, to, from))
                    || (is_own_capture && stays_updatable(geometry, to, from))
                    || is_split();
                if pays { Engine::Kernel } else { driver }.into()
            }
            (.., Some(host)) => self.with_host(geometry, host, driver, means),
            _ if is_split() => self.out_of_reach(geometry, driver, means),
            _ => driver.into(),
        }
    }

    /// Chooses for a copy of several pieces that no kernel can do: of an array, or of another GPU's memory.
    fn out_of_reach(self, geometry: &Geometry, driver: Engine, means: &impl Means) -> Way {
        let is_out = |end: &End| end.pick(self.dst, self.src).for_kernel().is_none();
        let mut ends = [End::Dst, End::Src].into_iter().filter(is_out);
        let once = geometry.without_repeats();
        let calls = |end: End| calls_of_leg(&leg(end.pick(geometry, &once), end), end, means);
        // The kernel is a call too.
        let pays = ends.clone().map(calls).sum::<usize>() + 1 < pieces(geometry, means).count();
        Way {
            relay: ends.next().filter(|_| pays).map(Relay::needed),
            ..driver.into()
        }
    }

    /// Chooses for a copy between ordinary host memory and a GPU.
    #[inline(always)]
    fn with_host(self, geometry: &Geometry, host: End, driver: Engine, means: &impl Means) -> Way {
        let (bytes, gpu) = (geometry.bytes(), host.pick(self.src, self.dst));
        let is_flat = geometry.axes.is_empty() && !matches!(gpu, Side::Array(_));
        if bytes == 0 || (is_flat && bytes < STAGED_IN_BATCH) {
            return driver.into();
        }
        let staging = means.staging();
        let is_near = matches!(gpu, Side::Device { .. }) && gpu.distance() != Distance::OtherGpu;
        let least = STAGED[host.pick(0, 1)][usize::from(staging.is_busy)];
        let is_large = is_near && staging.threads > 1 && bytes.max(staging.together) >= least;
        match staging.threads {
            0 => driver.into(),
            _ if is_flat => if is_large { Engine::Staged } else { driver }.into(),
            _ => self.with_host_view(geometry, host, driver, means, (is_near, is_large)),
        }
    }

    fn with_host_view(
        self,
        geometry: &Geometry,
        host: End,
        driver: Engine,
        means: &impl Means,
        (is_near, is_large): (bool, bool),
    ) -> Way {
        let (bytes, gpu, is_narrow) = (geometry.bytes(), host.other(), geometry.width < WIDE_ROW);
        let is_split = pieces(geometry, means).count() > 1;
        let is_dense = |end: End| {
            let mut axes = geometry.axes.iter();
            let joins =
                |next: usize, axis: &_| (end.stride(axis) == next as isize).then(|| next * axis.0);
            axes.try_fold(geometry.width, joins).is_some()
        };
        // The driver pays for each row, far more than the CPU or a kernel does.
        let rows = bytes / geometry.width;
        let slow_on_host = is_narrow && rows >= 32 && !is_dense(host);
        let slow_on_gpu = geometry.width <= 32 && rows >= 8192 && !is_dense(gpu);
        let needs_kernel = match is_split {
            false => slow_on_gpu,
            true => {
                let least = match geometry.axes.is_sorted_by_key(|axis| axis.2.unsigned_abs()) {
                    false => SMALL_VIEW,
                    true if geometry.axes[0].2 < 0 => SMALL_REVERSAL,
                    true => usize::MAX,
                };
                let leg = leg(geometry, gpu);
                (bytes >= least && is_narrow)
                    || (slow_on_gpu && !leg.axes.is_empty())
                    || calls_of_leg(&leg, gpu, means) > 1
            }
        };
        let is_linear = !matches!(gpu.pick(self.dst, self.src), Side::Array(_));
        // The driver is done with a small source at once only if the copy is flat.
        let should_not_wait = host == End::Src && bytes <= BUFFERED_UPLOAD;
        let packs = is_split
            || slow_on_host
            || (should_not_wait && is_linear && is_dense(gpu) && bytes < SMALL_VIEW);
        let relay = match needs_kernel {
            true => Some(Relay::needed(host)),
            false if should_not_wait && !(packs && is_linear && is_dense(gpu)) => Some(Relay {
                follows: gpu,
                is_optional: true,
            }),
            false => None,
        };
        if is_large || (is_near && bytes >= STAGED_VIEW[host.pick(0, 1)] && (packs || needs_kernel))
        {
            let relay = relay.filter(|relay| !relay.is_optional);
            return Way {
                relay,
                packs,
                engine: Engine::Staged,
            };
        }
        let engine = if packs { self.driver_engine() } else { driver };
        Way {
            engine,
            packs,
            relay,
        }
    }
}
