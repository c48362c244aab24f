//! Giving each stream and thread a lane, with more rows where its operations overlap, as they do in a graph.

use crate::{Operation, Wait, Waiter};
use std::collections::BTreeMap;
use std::time::Duration;

pub(super) struct Rows {
    /// From top to bottom, each with its number within its lane.
    pub(super) all: Vec<(Waiter, usize)>,
    pub(super) of_operations: Vec<usize>,
    pub(super) of_waits: Vec<usize>,
}

impl Rows {
    pub(super) fn new(operations: &[Operation], waits: &[&Wait]) -> Self {
        let of_operations =
            (operations.iter()).map(|it| (Waiter::Stream(it.stream.clone()), it.start, it.end));
        let of_waits = (waits.iter()).map(|it| (it.waiter.clone(), it.start, it.end));
        let mut lanes = BTreeMap::<_, Vec<_>>::new();
        for (index, (lane, start, end)) in of_operations.chain(of_waits).enumerate() {
            lanes.entry(lane).or_default().push((start, index, end));
        }
        let (mut all, mut rows) = (Vec::new(), vec![0; operations.len() + waits.len()]);
        for (lane, mut spans) in lanes {
            spans.sort_unstable();
            let mut ends = vec![Duration::ZERO];
            for (start, index, end) in spans {
                // Two events in a row can have their order swapped by rounding.
                let is_free =
                    |last: &Duration| *last <= start + Duration::from_nanos(50) || start == end;
                let row = ends.iter().position(is_free).unwrap_or(ends.len());
                ends.resize(ends.len().max(row + 1), end);
                (ends[row], rows[index]) = (end.max(ends[row]), all.len() + row);
            }
            all.extend((0..ends.len()).map(|row| (lane.clone(), row)));
        }
        let of_waits = rows.split_off(operations.len());
        Self {
            all,
            of_operations: rows,
            of_waits,
        }
    }
}

impl Waiter {
    /// Returns the title of its lane.
    pub(super) fn title(&self) -> String {
        match self {
            Self::Stream(stream) => match &stream.name {
                Some(name) => name.to_string(),
                None => stream.to_string(),
            },
            Self::Thread(name) => format!("thread {name}"),
        }
    }
}
