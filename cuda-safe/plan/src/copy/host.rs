//! Choosing how a copy between ordinary host memory and a GPU runs. The figures are from an H100.

use super::choice::{Choice, PlanInputs, Relay, calls_of_leg, leg, pieces};
use super::{Distance, End, Engine, Route, Side};
use crate::layout::{Axis, Geometry};

/// Up to this size a flat upload is left to the driver's own buffer. It takes 1 MiB without
/// waiting for the stream, and waits at 6 MiB.
pub const BUFFERED_UPLOAD: usize = 2 << 20;

/// The least downloads and uploads that are staged. Pinning the buffers and starting the threads take
/// milliseconds, which one copy of the first size is worth, and many of the second.
const STAGED: [[usize; 2]; 2] = [[16 << 20, 4 << 20], [8 << 20, BUFFERED_UPLOAD + 1]];

/// A batch stages the copies of at least this size together.
pub const STAGED_IN_BATCH: usize = 128 << 10;

/// Below this size the CPU rearranges a host view sooner than a kernel could be queued behind it.
const SMALL_VIEW: usize = 64 << 10;

/// It stays ahead up to this size when it reverses a run, or has fewer than `FEW_ROWS` to place.
const SMALL_AND_SIMPLE: usize = 256 << 10;
const FEW_ROWS: usize = 32 << 10;

/// From these sizes on, a view to download or to upload is packed in pinned memory, which saves the driver a copy.
/// The driver sends a smaller upload along with its commands, so that it passes other threads' transfers.
const STAGED_VIEW: [usize; 2] = [32 << 10, SMALL_VIEW + 1];

/// The CPU copies rows of this many bytes at full speed, in any order.
const WIDE_ROW: usize = 256;

/// A copy with strides, or with an array.
struct View<'a> {
    geometry: &'a Geometry,
    host: End,
    /// The driver would take several calls.
    is_split: bool,
    /// The side on the GPU is one row of linear memory.
    is_flat_on_gpu: bool,
}

/// Returns whether one side has no gaps, and is in the destination's order.
fn is_dense(geometry: &Geometry, end: End) -> bool {
    let joins =
        |next: usize, axis: &Axis| (end.stride(axis) == next as isize).then(|| next * axis.0);
    geometry
        .axes
        .iter()
        .try_fold(geometry.width, joins)
        .is_some()
}

impl View<'_> {
    fn rows(&self) -> usize {
        self.geometry.axes.iter().map(|axis| axis.0).product()
    }

    /// The driver is done with a small source at once only if the copy is flat.
    fn should_not_wait(&self) -> bool {
        self.host == End::Src && self.geometry.bytes() <= BUFFERED_UPLOAD
    }

    /// Returns whether the CPU should pack the host side. The driver pays far more for each row.
    fn packs(&self) -> bool {
        let many = if self.is_flat_on_gpu { 32 } else { 1024 };
        let is_slow = self.geometry.width < WIDE_ROW && self.rows() >= many;
        self.is_split
            || (is_slow && !is_dense(self.geometry, self.host))
            || (self.is_flat_on_gpu && self.should_not_wait() && self.geometry.bytes() < SMALL_VIEW)
    }

    /// Returns whether a kernel should rearrange the bytes, because the driver or the CPU is slow at it.
    fn needs_kernel(&self, inputs: &impl PlanInputs) -> bool {
        let (Geometry { width, axes, .. }, gpu) = (self.geometry, self.host.other());
        let has_many_rows = *width <= 32 && self.rows() >= 512 * width.max(&16);
        if !self.is_split {
            return has_many_rows && !is_dense(self.geometry, gpu);
        }
        let too_much_for_cpu = match axes.is_sorted_by_key(|axis| axis.2.unsigned_abs()) {
            _ if *width >= WIDE_ROW => usize::MAX,
            false if self.rows() < FEW_ROWS => SMALL_AND_SIMPLE,
            false => SMALL_VIEW,
            true if axes[0].2 < 0 => SMALL_AND_SIMPLE,
            true => usize::MAX,
        };
        self.geometry.bytes() >= too_much_for_cpu
            || (!self.is_flat_on_gpu && {
                let leg = leg(self.geometry, gpu);
                (has_many_rows && !leg.axes.is_empty()) || calls_of_leg(&leg, gpu, inputs) > 1
            })
    }
}

impl Route {
    /// `driver` is the engine that would take the copy as it is.
    #[inline(always)]
    pub(super) fn with_host(
        self,
        geometry: &Geometry,
        host: End,
        driver: Engine,
        inputs: &impl PlanInputs,
    ) -> Choice {
        let (bytes, gpu) = (geometry.bytes(), host.pick(self.src, self.dst));
        let is_linear = !matches!(gpu, Side::Array(_));
        let is_flat = is_linear && geometry.axes.is_empty();
        if bytes == 0 || (is_flat && bytes < STAGED_IN_BATCH) {
            return driver.into();
        }
        let (staging, choice) = (inputs.staging(), host.pick(0, 1));
        let may_stage = is_linear && gpu.distance() != Distance::OtherGpu;
        let least = STAGED[choice][usize::from(staging.is_busy)];
        let is_large = may_stage && staging.threads > 1 && bytes.max(staging.together) >= least;
        if is_flat || staging.threads == 0 {
            return if is_large { Engine::Staged } else { driver }.into();
        }

        let view = View {
            geometry,
            host,
            is_split: pieces(geometry, inputs).count() > 1,
            is_flat_on_gpu: is_linear && is_dense(geometry, host.other()),
        };
        let (packs, mut relay) = (
            view.packs(),
            view.needs_kernel(inputs).then(|| Relay::needed(host)),
        );
        if is_large || (may_stage && bytes >= STAGED_VIEW[choice] && (packs || relay.is_some())) {
            return Choice {
                packs,
                relay,
                ..Engine::Staged.into()
            };
        }
        if view.should_not_wait() && !view.is_flat_on_gpu {
            relay.get_or_insert(Relay {
                follows: host.other(),
                is_optional: true,
            });
        }
        let engine = if packs { self.driver_engine() } else { driver };
        Choice {
            engine,
            packs,
            packs_if_busy: view.should_not_wait() && view.is_flat_on_gpu && !packs,
            relay,
        }
    }
}
