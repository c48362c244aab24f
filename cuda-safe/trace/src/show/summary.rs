//! The summary that a trace prints as.

use super::words::{counted, printable, size, time};
use crate::{Kind, Operation, Trace, Wait, Waiter};
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Formatter};
use std::time::Duration;

/// The most lines of a table, and of the waits of streams and of threads.
const ROWS: usize = 10;
const WAITS: [usize; 2] = [5, 3];

impl Trace {
    /// Returns the operations that do not consist of others.
    pub(super) fn leaves(&self) -> impl Iterator<Item = &Operation> + Clone {
        let wholes = BTreeSet::from_iter(self.operations.iter().filter_map(|it| it.replay));
        let all = self.operations.iter().enumerate();
        all.filter_map(move |(index, it)| (!wholes.contains(&index)).then_some(it))
    }

    /// Returns the time from the start of its first operation to the end of its last.
    pub fn span(&self) -> Duration {
        let (start, end) = bounds(&self.operations);
        end - start
    }

    /// Returns for how long at least one operation was running.
    pub fn busy(&self) -> Duration {
        self.time_with(1)
    }

    /// Returns for how long two or more were running at once, on several streams or inside a graph.
    pub fn overlap(&self) -> Duration {
        self.time_with(2)
    }

    fn time_with(&self, least: isize) -> Duration {
        let mut changes =
            Vec::from_iter(self.leaves().flat_map(|it| [(it.start, 1), (it.end, -1)]));
        changes.sort_unstable();
        let (mut running, mut last, mut sum) = (0, Duration::ZERO, Duration::ZERO);
        for (now, change) in changes {
            if running >= least {
                sum += now - last;
            }
            (running, last) = (running + change, now);
        }
        sum
    }

    pub(super) fn headline(&self) -> String {
        if self.operations.is_empty() {
            return "No operations were traced.".into();
        }
        let streams = BTreeSet::from_iter(self.operations.iter().map(|it| it.stream.id));
        let span = self.span();
        let share =
            |part: Duration| 100.0 * part.div_duration_f64(span.max(Duration::from_nanos(1)));
        format!(
            "{} on {} in {}: busy for {:.0}% of that time, and overlapping for {:.0}%.",
            counted(self.leaves().count(), "operation"),
            counted(streams.len(), "stream"),
            time(span),
            share(self.busy()),
            share(self.overlap()),
        )
    }

    /// Says what is missing.
    pub(super) fn losses(&self) -> Vec<String> {
        let (dropped, untimed, limit) = (self.dropped, self.untimed, self.limit);
        let full = format!(
            "The trace was full at {limit} operations and waits, and dropped the next {dropped}."
        );
        let lost = format!(
            "Operations and waits that had no time, through a fault, a reset or the exit: {untimed}."
        );
        let both = [(dropped, full), (untimed, lost)].into_iter();
        both.filter(|it| it.0 > 0).map(|it| it.1).collect()
    }

    fn write_tables(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for it in &self.operations {
            (groups.entry((it.kind, &it.name, it.engine)).or_default()).push(it);
        }
        let total = |all: &[&Operation]| all.iter().map(|it| it.duration()).sum::<Duration>();
        let mut groups = Vec::from_iter(groups.into_values());
        groups.sort_by_cached_key(|all| Reverse(total(all)));
        let (mut kernels, mut copies, mut others) = (Vec::new(), Vec::new(), Vec::new());
        for all in &groups {
            let (first, total) = (all[0], total(all));
            let mut row = vec![printable(&first.name), all.len().to_string(), time(total)];
            if let Some(engine) = first.engine {
                let bytes = all
                    .iter()
                    .filter_map(|it| it.bytes)
                    .fold(0, u64::saturating_add);
                let speed = bytes as f64 / total.as_nanos().max(1) as f64;
                let digits = usize::from(speed < 99.5) + usize::from(speed < 0.995);
                row.extend([size(bytes), format!("{speed:.digits$} GB/s"), engine.into()]);
                copies.push(row);
                continue;
            }
            let longest = all.iter().map(|it| it.duration()).max().unwrap_or_default();
            row.extend([time(total.div_f64(all.len() as f64)), time(longest)]);
            match first.kind {
                Kind::Kernel => kernels.push(row),
                _ => others.push(row),
            }
        }
        table(
            f,
            &["Kernel", "Count", "Total", "Mean", "Longest"],
            &kernels,
        )?;
        table(
            f,
            &["Copy or fill", "Count", "Total", "Bytes", "Speed", "Engine"],
            &copies,
        )?;
        table(
            f,
            &["Other work", "Count", "Total", "Mean", "Longest"],
            &others,
        )
    }

    /// A loop repeats its waits, so those that differ only in their time get one line.
    fn write_waits(&self, f: &mut Formatter<'_>, of_host: bool) -> fmt::Result {
        let mut groups = BTreeMap::<_, Vec<&Wait>>::new();
        let is_shown = |wait: &&Wait| {
            matches!(wait.waiter, Waiter::Thread(_)) == of_host && !wait.duration().is_zero()
        };
        for wait in self.waits.iter().filter(is_shown) {
            (groups.entry((self.sides(wait), wait.place)).or_default()).push(wait);
        }
        let total = |all: &[&Wait]| all.iter().map(|it| it.duration()).sum::<Duration>();
        let mut groups = Vec::from_iter(groups);
        groups.sort_by_cached_key(|(_, all)| Reverse(total(all)));
        if !groups.is_empty() {
            write!(
                f,
                "\n\nLongest waits of {}",
                if of_host { "the host" } else { "streams" }
            )?;
        }
        for (([who, why], place), all) in groups.iter().take(WAITS[usize::from(of_host)]) {
            write!(f, "\n- {who} waited {}", time(total(all)))?;
            if all.len() > 1 {
                write!(f, ", in {} waits,", all.len())?;
            }
            write!(f, " {why}")?;
            (place.iter()).try_for_each(|it| write!(f, ", at {}:{}", it.file(), it.line()))?;
        }
        Ok(())
    }
}

/// Returns the first start and the last end.
pub(super) fn bounds(all: &[Operation]) -> (Duration, Duration) {
    let (start, end) = (
        all.iter().map(|it| it.start).min(),
        all.iter().map(|it| it.end).max(),
    );
    (start.unwrap_or_default(), end.unwrap_or_default())
}

fn table(f: &mut Formatter<'_>, titles: &[&str], rows: &[Vec<String>]) -> fmt::Result {
    if rows.is_empty() {
        return Ok(());
    }
    let titles = Vec::from_iter(titles.iter().map(|&it| it.to_owned()));
    let lines = || [&titles].into_iter().chain(rows.iter().take(ROWS));
    let width = |column: usize| {
        lines()
            .map(|it| it[column].chars().count())
            .max()
            .unwrap_or(0)
    };
    f.write_str("\n")?;
    for line in lines() {
        write!(f, "\n{:1$}", line[0], width(0))?;
        (1..line.len())
            .try_for_each(|column| write!(f, "  {:>1$}", line[column], width(column)))?;
    }
    match rows.len() > ROWS {
        true => write!(f, "\nand {} more", rows.len() - ROWS),
        false => Ok(()),
    }
}

impl fmt::Display for Trace {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(&self.headline())?;
        (self.losses().iter()).try_for_each(|line| write!(f, "\n{line}"))?;
        self.write_tables(f)?;
        self.write_waits(f, false)?;
        self.write_waits(f, true)
    }
}
