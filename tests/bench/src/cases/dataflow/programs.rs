//! Halo pieces, chains and random programs.

use anyhow::{Context, Result};
use serde_json::json;

use super::Bench;
use super::program::{Program, Step, Work};
use crate::cases::Outcome;
use crate::contest::{AGAIN, Times, confirm_worst};
use crate::report::show;
use crate::rig::{Rig, mix};

/// The lengths of the chains' buffers in `worst`, in units of 1,024 elements.
const CHAIN_LENS: [usize; 11] = [4, 16, 64, 128, 256, 512, 1024, 2048, 4096, 16384, 65536];

/// Times the 26 halo pieces of each of four fields, which have a launch and two buffers each.
pub fn pieces(rig: &Rig, _: &str) -> Result<Outcome> {
    let (side, depth, widest_stride) = (rig.size(192, 2), 2, 8);
    let piece = |index: usize| {
        let (len, stride) = match index % 26 {
            0..2 => (side * side * depth, widest_stride),
            2..6 => (side * side * depth, 1),
            6..18 => (side * depth * depth, 1),
            _ => (depth * depth * depth, 1),
        };
        let (dst, src) = (2 * index, 2 * index + 1);
        let work = Work::Piece { src, stride };
        Step { work, dst, len }
    };
    let count = 26 * rig.size(4, 1);
    let program = Program {
        buffers: 2 * count,
        words: 2 * side * side * depth * widest_stride as usize,
        steps: (0..count).map(piece).collect(),
    };
    Ok((program.measure(&Bench::new(rig)?, rig.rounds(0.5, 51))?).into())
}

/// Times chains of small launches.
pub fn chains(rig: &Rig, _: &str) -> Result<Outcome> {
    let program = chains_of(rig, rig.size(4096, 16));
    Ok((program.measure(&Bench::new(rig)?, rig.rounds(0.5, 51))?).into())
}

/// Returns 16 chains of 8 launches, one whole chain after the other. Each takes two buffers in turn.
fn chains_of(rig: &Rig, len: usize) -> Program {
    let (chains, launches) = rig.size((16, 8), (5, 2));
    let step = |index: usize| {
        let dst = index / launches * 2 + index % 2;
        let work = Work::Combine([dst ^ 1; 3]);
        Step { work, dst, len }
    };
    Program {
        buffers: 2 * chains,
        words: len,
        steps: (0..chains * launches).map(step).collect(),
    }
}

/// Returns a random program. Its seed also chooses its range of sizes, and how many of its steps are not launches.
fn random(rig: &Rig, seed: u64) -> Program {
    let mut draws = (seed << 32..).map(mix);
    let mut below = |end: usize| draws.next().map_or(0, |bits| (bits % end as u64) as usize);
    let (buffers, count) = (4 + below(29), rig.size(16 + below(113), 12));
    let most_bits = rig.size(14 + below(11), 6);
    let least_bits = rig.size(8, 2) + below(most_bits - rig.size(8, 2));
    let other_tenths = below(6);
    let step = |_| {
        let (dst, half) = (
            below(buffers),
            1 << (least_bits + below(most_bits - least_bits)),
        );
        let len = half + below(half + 1);
        let [a, b, c] = [(); 3].map(|()| (dst + 1 + below(buffers - 1)) % buffers);
        let work = match (below(10) < other_tenths, below(3)) {
            (true, 0) => Work::Fill(below(1 << 31) as u32),
            (true, _) => Work::Copy(a),
            (false, 0) => Work::Combine([a, a, a]),
            (false, 1) => Work::Combine([a, b, b]),
            (false, _) => Work::Combine([a, b, c]),
        };
        Step { work, dst, len }
    };
    Program {
        buffers,
        words: 1 << most_bits,
        steps: (0..count).map(step).collect(),
    }
}

/// A program with its figures.
struct Point {
    /// What the table calls it.
    name: String,
    /// Its work.
    program: Program,
    /// Ours and the driver's.
    times: Times,
    /// Whether they are from the second measurement.
    again: bool,
}

impl Point {
    /// Returns our time over the driver's.
    fn ratio(&self) -> f64 {
        self.times["ours"] / self.times["driver"]
    }
}

/// Finds the program on which we do worst, among chains of every size and random ones.
pub fn worst(rig: &Rig, _: &str) -> Result<Outcome> {
    let bench = Bench::new(rig)?;
    let measure = |name: &str, program: &Program, effort: usize| {
        rig.check_time()?;
        let rounds = rig.rounds(0.04 * effort as f64, 5 * effort);
        (program.measure(&bench, rounds)).with_context(|| format!("{name} ({program})"))
    };
    let lens = rig.size(CHAIN_LENS.map(|len| len << 10).to_vec(), vec![300]);
    let chains = (lens.into_iter()).map(|len| (format!("chains of {len}"), chains_of(rig, len)));
    let randoms = (0..rig.size(50, 3)).map(|seed| (format!("random {seed}"), random(rig, seed)));
    let mut all = Vec::new();
    for (name, program) in chains.chain(randoms) {
        all.push(Point {
            times: measure(&name, &program, 1)?,
            name,
            program,
            again: false,
        });
    }
    confirm_worst(
        &mut all,
        |point| (point.ratio(), point.again),
        |point| {
            point.again = true;
            measure(&point.name, &point.program, AGAIN).map(|times| point.times = times)
        },
    )?;
    // No other case needs as much as the largest chains leave idle.
    rig.context.pool().trim()?;

    println!(
        "  our time over the driver's; steps are counted under 64 Ki, 256 Ki, 1 Mi and 4 Mi elements, and above:"
    );
    for point in &all {
        let [ours, driver] = ["ours", "driver"].map(|who| show(point.times[who]));
        let (ratio, name, program) = (point.ratio(), &point.name, &point.program);
        println!("  {ratio:.3} {ours:>10} {driver:>10}  {name}: {program}");
    }
    for Point { name, program, .. } in all.iter().take(rig.size(3, 1)) {
        let steps = Vec::from_iter(program.steps.iter().map(Step::to_string));
        println!("  the steps of {name}: {}", steps.join("; "));
    }
    let describe = |point: &Point| {
        json!({
            "point": format!("{}: {}", point.name, point.program),
            "ours": point.times["ours"],
            "driver": point.times["driver"],
            "measured_again": point.again,
        })
    };
    Ok(Outcome {
        points: Some(("graph_worst", all.iter().map(describe).collect())),
        ..all[0].times.clone().into()
    })
}
