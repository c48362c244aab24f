//! Chooses the lanes of a warp that run next.

use super::spaces::Spaces;
use super::thread::{Thread, Wait};
use crate::Fault;

/// After this many turns of polling, the lanes that are behind may be waiting for those ahead, which then run too.
const PATIENCE: u32 = 64;

/// What a turn did.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Progress {
    None,
    Ran,
    /// Some thread went on with what may be a wait for another.
    Polled,
}

/// Runs some of `lanes` to their next stop. `unfair` counts the turns towards [`PATIENCE`].
pub fn step(
    lanes: &mut [Thread],
    unfair: &mut u32,
    spaces: &mut Spaces<'_, '_>,
) -> Result<Progress, Fault> {
    if exchange(lanes, spaces)? {
        return Ok(Progress::Ran);
    }
    let mut ready = mask(lanes, |lane| matches!(lane.wait, Wait::Turn | Wait::Poll));
    let (mut progress, in_step) = (Progress::None, spaces.grid.kernel.in_step);
    while let Some(hindmost) = members(lanes, ready).min_by(|a, b| a.place().cmp(b.place())) {
        let group = ready & mask(lanes, |lane| !in_step || lane.place().eq(hindmost.place()));
        let polls = members(lanes, group).any(|lane| lane.wait == Wait::Poll);
        ready &= !group;
        if progress == Progress::None {
            *unfair = if ready == 0 {
                0
            } else {
                unfair.saturating_add(polls.into())
            };
        }
        progress = progress.max(if polls {
            Progress::Polled
        } else {
            Progress::Ran
        });
        for lane in lanes.iter_mut().filter(|lane| group & lane.bit() != 0) {
            lane.resume(group.into(), spaces)?;
        }
        if *unfair < PATIENCE {
            break;
        }
    }
    Ok(progress)
}

/// Completes a warp-wide instruction at which all its lanes have arrived, and returns whether there was one.
fn exchange(lanes: &mut [Thread], spaces: &mut Spaces<'_, '_>) -> Result<bool, Fault> {
    let complete = lanes.iter().find_map(|lane| {
        let Wait::Warp { mask } = lane.wait else {
            return None;
        };
        let arrived = members(lanes, mask).all(|other| other.wait == lane.wait);
        (arrived && mask & lane.bit() != 0).then_some(mask)
    });
    let Some(named) = complete else {
        return Ok(false);
    };
    let (mut values, present) = ([0; 32], named & mask(lanes, |_| true));
    for lane in members(lanes, present) {
        values[lane.rank as usize % 32] = lane.offered;
    }
    for lane in lanes.iter_mut().filter(|lane| present & lane.bit() != 0) {
        lane.exchange(&values, present, spaces)?;
    }
    Ok(true)
}

fn mask(lanes: &[Thread], chosen: impl Fn(&Thread) -> bool) -> u32 {
    lanes
        .iter()
        .filter(|lane| chosen(lane))
        .map(Thread::bit)
        .sum()
}

fn members(lanes: &[Thread], mask: u32) -> impl Iterator<Item = &Thread> {
    lanes.iter().filter(move |lane| mask & lane.bit() != 0)
}
