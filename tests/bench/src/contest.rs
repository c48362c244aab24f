//! Contenders that take turns at the same work.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};

/// Each contender's median, in nanoseconds.
pub type Times = BTreeMap<&'static str, f64>;

/// How long a contest goes on: until both are reached.
#[derive(Clone, Copy)]
pub struct Rounds {
    /// The fewest turns that each contender has.
    pub least: usize,
    /// The shortest time for all turns together.
    pub time: Duration,
}

/// Does the work, and returns the nanoseconds that count.
type Turn<'a, S> = Box<dyn FnMut(&mut S) -> Result<f64> + 'a>;

/// One way to do the work.
struct Contender<'a, S> {
    /// Its key in the JSON.
    name: &'static str,
    /// One timed run.
    turn: Turn<'a, S>,
    /// The times so far.
    samples: Vec<f64>,
}

/// Contenders that work on one state `S`.
pub struct Contest<'a, S> {
    /// The memory that they share.
    state: &'a mut S,
    /// In the order of the first round.
    contenders: Vec<Contender<'a, S>>,
}

impl<'a, S> Contest<'a, S> {
    /// Returns a contest with no contender.
    pub fn new(state: &'a mut S) -> Self {
        Self {
            state,
            contenders: Vec::new(),
        }
    }

    /// Adds a contender.
    pub fn add(&mut self, name: &'static str, turn: impl FnMut(&mut S) -> Result<f64> + 'a) {
        self.contenders.push(Contender {
            name,
            turn: Box::new(turn),
            samples: Vec::new(),
        });
    }

    /// Warms up and checks each contender so far: `spoil` the result, take a turn, `verify`.
    pub fn check(
        &mut self,
        spoil: impl Fn(&mut S) -> Result<()>,
        verify: impl Fn(&mut S) -> Result<()>,
    ) -> Result<()> {
        for Contender { name, turn, .. } in &mut self.contenders {
            spoil(self.state)?;
            turn(self.state)
                .and_then(|_| verify(self.state))
                .context(*name)?;
        }
        Ok(())
    }

    /// Adds another library, unless `set_up`, which also checks its result, fails or panics.
    pub fn invite<F>(&mut self, name: &'static str, set_up: impl FnOnce(&mut S) -> Result<F>)
    where
        F: FnMut(&mut S) -> Result<f64> + 'a,
    {
        match contain(|| set_up(self.state)) {
            Ok(turn) => self.add(name, turn),
            Err(error) => println!("  without {name}: {error:#}"),
        }
    }

    /// Runs the rounds, each in a new order, so that no contender always follows the same one.
    pub fn run(mut self, rounds: Rounds) -> Result<Times> {
        let (start, count) = (Instant::now(), self.contenders.len());
        let mut order: Vec<usize> = (0..count).collect();
        let mut round = 0;
        while round < rounds.least || start.elapsed() < rounds.time {
            for &index in &order {
                let Contender {
                    name,
                    turn,
                    samples,
                } = &mut self.contenders[index];
                samples.push(turn(self.state).context(*name)?);
            }
            round += 1;
            order.sort_by_key(|index| crate::rig::mix((round * count + index) as u64));
        }
        let contenders = self.contenders.into_iter();
        Ok(contenders
            .map(|each| (each.name, median(each.samples)))
            .collect())
    }
}

/// Returns the median of at least one sample.
pub fn median(mut samples: Vec<f64>) -> f64 {
    samples.sort_by(f64::total_cmp);
    (samples[(samples.len() - 1) / 2] + samples[samples.len() / 2]) / 2.0
}

/// Returns the host's nanoseconds for each of `count` calls in a row.
pub fn wall(count: u32, mut work: impl FnMut() -> Result<()>) -> Result<f64> {
    let start = Instant::now();
    (0..count).try_for_each(|_| work())?;
    Ok(start.elapsed().as_nanos() as f64 / f64::from(count))
}

/// Like [`wall`] for one call. A short one is timed on its second run, so that it does not pay for
/// what the last contender left in the caches.
pub fn settled(mut work: impl FnMut() -> Result<()>) -> Result<f64> {
    let first = wall(1, &mut work)?;
    if first < 10e6 {
        wall(1, work)
    } else {
        Ok(first)
    }
}

/// Returns the times of the point where ours is the largest multiple of `other`'s, among those that it ran at.
pub fn worst<'a>(points: impl IntoIterator<Item = &'a Times>, other: &str) -> Option<Times> {
    let ratios =
        (points.into_iter()).filter_map(|times| Some((times["ours"] / times.get(other)?, times)));
    Some(ratios.max_by(|a, b| a.0.total_cmp(&b.0))?.1.clone())
}

/// How many of the worst points [`confirm_worst`] measures again at first.
pub const WORST: usize = 10;

/// How many times as long a second measurement is.
pub const AGAIN: usize = 5;

/// Sorts the points, worst first, so that no single disturbed measurement decides the first.
///
/// The ten worst are measured again, and after them whichever is worst until that one has been too. The new figure
/// replaces the old, better or worse. `standing` gives a point's ratio, and whether it has been measured again.
pub fn confirm_worst<P>(
    points: &mut [P],
    standing: impl Fn(&P) -> (f64, bool),
    mut measure_again: impl FnMut(&mut P) -> Result<()>,
) -> Result<()> {
    let mut count = WORST;
    loop {
        points.sort_by(|a, b| standing(b).0.total_cmp(&standing(a).0));
        if points.first().is_none_or(|worst| standing(worst).1) {
            return Ok(());
        }
        (points.iter_mut().take(count)).try_for_each(&mut measure_again)?;
        count = 1;
    }
}

/// Turns a panic into an error.
pub fn contain<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| Err(anyhow!("it panicked")))
}

#[cfg(test)]
mod tests {
    use super::{Contest, Duration, Rounds, confirm_worst};

    #[test]
    fn the_worst_point_has_been_measured_twice_even_after_many_false_alarms() {
        // Each has its first figure, whether it was measured again, and its true figure.
        let mut points = vec![(2.0, false, 0.5); 12];
        points.extend([(0.9, false, 0.95), (0.8, false, 0.8)]);
        let again = |point: &mut (f64, bool, f64)| {
            (point.0, point.1) = (point.2, true);
            Ok(())
        };
        confirm_worst(&mut points, |point| (point.0, point.1), again).unwrap();
        assert_eq!(points[..2], [(0.95, true, 0.95), (0.8, false, 0.8)]);
    }

    #[test]
    fn medians_ignore_an_outlier_and_a_library_that_panics() {
        let mut samples = vec![3.0, 900.0, 1.0];
        let mut contest = Contest::new(&mut samples);
        contest.add("ours", |samples| Ok(samples.remove(0)));
        contest.invite::<fn(&mut _) -> _>("other", |_| panic!("no driver"));
        let times = contest.run(Rounds {
            least: 3,
            time: Duration::ZERO,
        });
        assert_eq!(times.unwrap(), [("ours", 3.0)].into());
    }
}
