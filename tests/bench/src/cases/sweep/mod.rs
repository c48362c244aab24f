//! Many copies against the driver's one call, to find the one where we do worst.

mod points;

use anyhow::{Context, Result};
use cuda_safe::Engine;
use serde_json::json;

use super::{Outcome, pageable};
use crate::contest::{AGAIN, Times, WORST, confirm_worst};
use crate::memory::Memory;
use crate::report::show;
use crate::rig::Rig;
use points::Point;

/// A point with its figures.
struct Measured {
    /// The copy.
    point: Point,
    /// What we ran it on.
    engine: Engine,
    /// Ours and the driver's.
    times: Times,
    /// Whether they are from the second measurement.
    again: bool,
}

impl Measured {
    /// Checks and times `point`.
    fn new(rig: &Rig, memory: &mut Memory<u8>, point: Point, again: bool) -> Result<Self> {
        let effort = if again { AGAIN } else { 1 };
        let mut measure = || -> Result<_> {
            rig.check_time()?;
            let engine = memory.engine(point.route, &point.block)?;
            let contest = pageable::contest(rig, memory, point.route, point.block)?;
            let times = contest.run(rig.rounds(0.025 * effort as f64, 5 * effort))?;
            Ok(Self {
                point,
                engine,
                times,
                again,
            })
        };
        measure().with_context(|| point.to_string())
    }

    /// Returns our time over the driver's.
    fn ratio(&self) -> f64 {
        self.times["ours"] / self.times["driver"]
    }
}

/// Measures every point, and the worst ones again.
pub fn run(rig: &Rig, _: &str) -> Result<Outcome> {
    let room = size_of_val(rig.random());
    let stream = rig.context.new_stream()?;
    let mut memory = Memory::new(rig, &stream, room)?;
    let (mut all, mut errors) = (Vec::new(), Vec::new());
    for point in points::all().into_iter().filter(|point| point.fits(room)) {
        match Measured::new(rig, &mut memory, point, false) {
            Ok(measured) => all.push(measured),
            Err(error) => errors.push(error),
        }
    }

    confirm_worst(
        &mut all,
        |measured| (measured.ratio(), measured.again),
        |measured| {
            measured.again = true;
            match Measured::new(rig, &mut memory, measured.point, true) {
                Ok(new) => *measured = new,
                Err(error) => errors.push(error),
            }
            Ok(())
        },
    )?;

    println!(
        "  the worst of {} points, as our time over the driver's:",
        all.len()
    );
    for each @ Measured {
        point,
        engine,
        times,
        ..
    } in all.iter().take(WORST)
    {
        let (ours, driver) = (show(times["ours"]), show(times["driver"]));
        println!(
            "  {:.3} {ours:>10} {driver:>10}  {engine:?}: {point}",
            each.ratio()
        );
    }
    for error in errors.iter().take(WORST) {
        println!("  failed: {error:#}");
    }
    let describe = |each: &Measured| {
        json!({
            "point": each.point.to_string(),
            "bytes": each.point.bytes(),
            "engine": format!("{:?}", each.engine),
            "ours": each.times["ours"],
            "driver": each.times["driver"],
            "measured_again": each.again,
        })
    };
    let failed = format!("{} measurements failed, the first", errors.len());
    Ok(Outcome {
        times: all
            .first()
            .map(|worst| worst.times.clone())
            .unwrap_or_default(),
        more: Vec::new(),
        points: Some(("sweep", all.iter().map(describe).collect())),
        failure: errors.into_iter().next().map(|error| error.context(failed)),
    })
}
