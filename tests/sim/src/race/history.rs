//! For each byte of an allocation, its last write and the reads since.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;

use super::Clock;

/// Names one operation.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Stamp {
    pub lane: usize,
    pub number: u64,
    /// The lane and the number of a step within the operation, which a conditional node has.
    pub inner: (usize, u64),
    /// Parts of one operation with different members, such as the copies of a batch, are unordered.
    pub member: usize,
    pub name: &'static str,
    /// Zero for the host.
    pub stream: u64,
}

impl fmt::Display for Stamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.stream {
            0 => write!(f, "{} on the host", self.name),
            stream => write!(f, "{} on stream {stream:#x}", self.name),
        }
    }
}

/// An operation, and what is known to have finished when it starts.
#[derive(Clone, Copy)]
pub(crate) struct Access<'a> {
    pub stamp: Stamp,
    pub after: &'a Clock,
    /// The same among the steps of its own operation.
    pub inner: &'a Clock,
}

impl<'a> Access<'a> {
    pub fn new(stamp: Stamp, after: &'a Clock) -> Self {
        let inner = Clock::EMPTY;
        Access {
            stamp,
            after,
            inner,
        }
    }

    fn follows(&self, earlier: &Stamp) -> bool {
        if (earlier.lane, earlier.number) != (self.stamp.lane, self.stamp.number) {
            self.after.get(earlier.lane) >= earlier.number
        } else if earlier.inner != self.stamp.inner {
            self.inner.get(earlier.inner.0) >= earlier.inner.1
        } else {
            earlier.member == self.stamp.member
        }
    }
}

/// An earlier access that a new one conflicts with and does not follow.
pub(crate) struct Race {
    pub other: Stamp,
    pub other_wrote: bool,
    pub bytes: Range<u64>,
}

#[derive(Clone, Default)]
struct Segment {
    end: u64,
    write: Option<Stamp>,
    /// At most one for each lane, or inner lane: its latest.
    reads: Vec<Stamp>,
}

impl Segment {
    fn record(&mut self, start: u64, write: bool, access: Access<'_>) -> Option<Race> {
        let reads = self.reads.iter().filter(|_| write);
        let writes = self.write.iter().map(|stamp| (stamp, true));
        let race = writes
            .chain(reads.map(|stamp| (stamp, false)))
            .find(|(stamp, _)| !access.follows(stamp))
            .map(|(&other, other_wrote)| Race {
                other,
                other_wrote,
                bytes: start..self.end,
            });
        if write {
            self.write = Some(access.stamp);
            self.reads.clear();
        } else {
            let new = access.stamp;
            self.reads.retain(|read| {
                read.lane != new.lane || (read.number == new.number && read.inner.0 != new.inner.0)
            });
            self.reads.push(access.stamp);
        }
        race
    }
}

/// Disjoint segments by their start. Accesses must be recorded in an order that agrees with happens-before.
#[derive(Default)]
pub(crate) struct History(BTreeMap<u64, Segment>);

impl History {
    /// Records an access to a range that is not empty, and returns the first race that it makes.
    pub fn record(&mut self, bytes: Range<u64>, write: bool, access: Access<'_>) -> Option<Race> {
        if let Some(same) = self.0.get_mut(&bytes.start)
            && same.end == bytes.end
        {
            return same.record(bytes.start, write, access);
        }
        self.split(bytes.start);
        self.split(bytes.end);

        let (mut race, mut at) = (None, bytes.start);
        let (mut fresh, mut replaced) = (Vec::new(), Vec::new());
        for (&start, segment) in self.0.range_mut(bytes.clone()) {
            race = race.or(segment.record(start, write, access));
            if write {
                replaced.push(start);
            } else {
                fresh.extend((at < start).then_some(at..start));
                at = segment.end;
            }
        }
        fresh.extend((at < bytes.end).then_some(at..bytes.end));
        for start in replaced {
            self.0.remove(&start);
        }
        for Range { start, end } in fresh {
            let mut segment = Segment {
                end,
                ..Segment::default()
            };
            segment.record(start, write, access);
            self.0.insert(start, segment);
        }
        race
    }

    fn split(&mut self, at: u64) {
        if let Some((_, head)) = self.0.range_mut(..at).next_back()
            && head.end > at
        {
            let tail = head.clone();
            head.end = at;
            self.0.insert(at, tail);
        }
    }
}
