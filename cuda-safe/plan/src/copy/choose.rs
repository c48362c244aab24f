//! Choosing how a copy runs.

use super::choice::{Choice, PlanInputs, Relay, calls_of_leg, leg, pieces};
use super::thresholds::{beats_driver, queues_faster};
use super::{Distance, End, Engine, Engines, Request, Residence, Route};
use crate::layout::Geometry;

/// A graph's update cannot change the address of a strided copy by the driver, and can that of a kernel.
/// Over the bus, only small copies are worth a kernel for that.
fn stays_updatable(geometry: &Geometry, to: Residence, from: Residence) -> bool {
    let is_on_device = (to, from) == (Residence::Device, Residence::Device);
    !geometry.axes.is_empty() && (is_on_device || geometry.bytes() <= 64 << 10)
}

impl Route {
    #[inline(always)]
    pub fn choose(self, geometry: &Geometry, request: Request, inputs: &impl PlanInputs) -> Choice {
        let (host, Geometry { width, axes, .. }) = (self.pageable_end(), geometry);
        if self.is_host_to_host() && host.is_some() {
            return Engine::Host.into();
        }
        let driver = match request.has_attributes && self.suits_batch_calls() {
            true => Engine::Attributes,
            false => self.driver_engine(),
        };
        if request.engines == Engines::DriverOnly {
            return driver.into();
        }
        let is_split = || !axes.is_empty() && pieces(geometry, inputs).count() > 1;
        match (self.dst.for_kernel(), self.src.for_kernel(), host) {
            (Some(to), Some(from), _) => {
                let is_own_capture = self.capturing && self.distance() == Distance::Own;
                let pays = beats_driver(geometry.dst, geometry.src, *width, axes, to, from)
                    || (self.has_kernels && queues_faster(axes, to, from))
                    || (is_own_capture && stays_updatable(geometry, to, from))
                    || is_split();
                if pays { Engine::Kernel } else { driver }.into()
            }
            (.., Some(host)) => self.with_host(geometry, host, driver, inputs),
            _ if is_split() => self.out_of_reach(geometry, driver, inputs),
            _ => driver.into(),
        }
    }

    /// Chooses for a copy of several pieces that no kernel can do: of an array, or of another GPU's memory.
    fn out_of_reach(self, geometry: &Geometry, driver: Engine, inputs: &impl PlanInputs) -> Choice {
        let is_out = |end: &End| end.pick(self.dst, self.src).for_kernel().is_none();
        let mut ends = [End::Dst, End::Src].into_iter().filter(is_out);
        let once = geometry.without_repeats();
        let calls = |end: End| calls_of_leg(&leg(end.pick(geometry, &once), end), end, inputs);
        // The kernel is a call too.
        let pays = ends.clone().map(calls).sum::<usize>() + 1 < pieces(geometry, inputs).count();
        Choice {
            relay: ends.next().filter(|_| pays).map(Relay::needed),
            ..driver.into()
        }
    }
}
