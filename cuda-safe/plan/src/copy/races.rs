//! Finding two copies of a batch that would race.

#[cfg(test)]
mod tests;

use crate::layout::Footprint;
use std::ops::Range;

/// One side of one copy.
pub struct Touch {
    pub copy: usize,
    pub writes: bool,
    /// Only addresses in the same space can meet.
    pub space: usize,
    pub footprint: Footprint,
}

impl Touch {
    fn races(&self, other: &Self) -> bool {
        #[cfg(test)]
        tests::COMPARED.set(tests::COMPARED.get() + 1);
        (self.writes || other.writes) && self.footprint.overlaps(&other.footprint)
    }
}

/// So few touches are compared with each other.
const FEW: usize = if cfg!(test) { 2 } else { 16 };

/// A touch that is so many times as wide as another may cross it and its like.
const WIDER: u64 = if cfg!(test) { 1 } else { 8 };

/// How often a group is split again. Each time takes O(n log n).
const DEPTH: u32 = 8;

/// Returns two touches of the same bytes of which one writes.
pub fn find(touches: &mut [Touch]) -> Option<(&Touch, &Touch)> {
    touches.sort_unstable_by_key(|touch| touch.space);
    (touches.chunk_by_mut(|a, b| a.space == b.space)).find_map(|space| search(space, DEPTH))
}

/// Boxes that interleave, such as the columns of a matrix, all reach each other. Counted within a row
/// they lie apart, so they are split into groups by their addresses modulo each stride.
fn search(touches: &mut [Touch], depth: u32) -> Option<(&Touch, &Touch)> {
    if !touches.iter().any(|touch| touch.writes) {
        return None;
    }
    let from_middle = touches
        .iter()
        .cycle()
        .skip(touches.len() / 2)
        .take(touches.len());
    let sample = from_middle
        .map(|touch| &touch.footprint)
        .find(|footprint| footprint.is_box());
    let Some(sample) = sample.filter(|_| touches.len() > FEW && depth > 0).cloned() else {
        return sweep(touches);
    };
    let mut periods = [u64::MAX].into_iter().chain(sample.strides().rev());
    let Some(sizes) = periods.find_map(|period| split(touches, period)) else {
        return without_crossing(touches, &sample, depth);
    };
    let mut rest = touches;
    sizes
        .into_iter()
        .find_map(|size| search(rest.split_off_mut(..size)?, depth - 1))
}

/// A row that runs across many columns joins them into one group. So the touches that are much wider than
/// `sample` are compared with all, and the rest may then split.
fn without_crossing<'a>(
    touches: &'a mut [Touch],
    sample: &Footprint,
    depth: u32,
) -> Option<(&'a Touch, &'a Touch)> {
    let period = sample.strides().next().unwrap_or(u64::MAX);
    let width = |footprint: &Footprint| {
        let span = footprint.modulo(period);
        span.end - span.start
    };
    let is_crossing = |touch: &Touch| width(&touch.footprint) / WIDER > width(sample);
    touches.sort_by_cached_key(|touch| !is_crossing(touch));
    let crossing = touches.partition_point(is_crossing);
    if crossing == 0 || crossing > touches.len() / 2 {
        return sweep(touches);
    }
    let races = |&(a, b): &(usize, usize)| touches[a].races(&touches[b]);
    let mut pairs = (0..crossing).flat_map(|a| (a + 1..touches.len()).map(move |b| (a, b)));
    match pairs.find(races) {
        Some((a, b)) => Some((&touches[a], &touches[b])),
        None => search(&mut touches[crossing..], depth - 1),
    }
}

/// Reorders the touches into groups that lie apart modulo `period`. Returns their sizes, if there are several.
fn split(touches: &mut [Touch], period: u64) -> Option<Vec<usize>> {
    touches.sort_by_cached_key(|touch| touch.footprint.hull().start % period);
    let spans = || touches.iter().map(|touch| touch.footprint.modulo(period));
    // What passes the end of a period comes in again at its start.
    let mut reach = spans().map(|span| span.end).max()?.saturating_sub(period);
    let mut starts = Vec::new();
    for (at, span) in spans().enumerate() {
        starts.extend((span.start >= reach).then_some(at));
        reach = reach.max(span.end);
    }
    let &[first, _, ..] = &starts[..] else {
        return None;
    };
    touches.rotate_left(first);
    starts.push(first + touches.len());
    Some(starts.windows(2).map(|pair| pair[1] - pair[0]).collect())
}

/// For ranges it takes O(n log n): of the earlier touches that reach a new one, the first that conflicts
/// ends the search.
fn sweep(touches: &mut [Touch]) -> Option<(&Touch, &Touch)> {
    touches.sort_unstable_by_key(|touch| touch.footprint.hull().start);
    let (mut writes, mut reads) = (Vec::<&Touch>::new(), Vec::<&Touch>::new());
    for touch in &*touches {
        let start = touch.footprint.hull().start;
        for earlier in [Some(&mut writes), touch.writes.then_some(&mut reads)]
            .into_iter()
            .flatten()
        {
            earlier.retain(|other| other.footprint.hull().end > start);
            if let Some(other) = earlier.iter().find(|other| other.races(touch)) {
                return Some((other, touch));
            }
        }
        if touch.writes {
            &mut writes
        } else {
            &mut reads
        }
        .push(touch);
    }
    None
}

/// Returns the ranges that hold all destinations and all sources of `[dst, src, bytes]` copies.
fn hulls(copies: &[[u64; 3]]) -> [Range<u64>; 2] {
    let (mut starts, mut ends) = ([u64::MAX; 2], [0; 2]);
    for copy in copies {
        for side in 0..2 {
            starts[side] = starts[side].min(copy[side]);
            ends[side] = ends[side].max(copy[side] + copy[2]);
        }
    }
    [starts[0]..ends[0], starts[1]..ends[1]]
}

/// Returns `true` only if no two of the copies race. It takes O(n), with one bit for each page, so
/// it proves that for the pages of a cache and gives up on irregular or far-flung pieces.
pub fn pages_are_apart(copies: &[[u64; 3]]) -> bool {
    let [written, read] = hulls(copies);
    let Some(edges) = copies
        .iter()
        .map(|[dst, _, bytes]| (dst - written.start) | bytes)
        .reduce(|a, b| a | b)
    else {
        return true;
    };
    let shift = edges.trailing_zeros();
    let words = ((written.end - written.start) >> shift).div_ceil(64) as usize;
    if words > 16 * copies.len() {
        return false;
    }
    let mut bits = vec![0u64; words];
    // Calls `each` with the words and masks of the pages that a range touches, until it says no.
    let mut all_words = |bytes: Range<u64>, each: fn(&mut u64, u64) -> bool| {
        let (first, last) = (
            (bytes.start - written.start) >> shift,
            (bytes.end - 1 - written.start) >> shift,
        );
        (first / 64..last / 64 + 1).all(|word| {
            let (low, high) = (first.saturating_sub(word * 64), (last - word * 64).min(63));
            each(
                &mut bits[word as usize],
                (u64::MAX << low) & (u64::MAX >> (63 - high)),
            )
        })
    };
    let claim: fn(&mut u64, u64) -> bool =
        |word, mask| std::mem::replace(word, *word | mask) & mask == 0;
    if !copies
        .iter()
        .all(|&[dst, _, bytes]| all_words(dst..dst + bytes, claim))
    {
        return false;
    }
    let within =
        |&[_, src, bytes]: &[u64; 3]| src.max(written.start)..(src + bytes).min(written.end);
    let elsewhere = read.end <= written.start || written.end <= read.start;
    elsewhere
        || copies
            .iter()
            .map(within)
            .all(|bytes| bytes.is_empty() || all_words(bytes, |word, mask| *word & mask == 0))
}
