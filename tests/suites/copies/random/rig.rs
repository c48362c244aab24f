//! Runs cases, and compares their bytes with the CPU's.

use super::case::{Case, Manner};
use super::operands::Call;
use super::side::{ARENA, Form, Place, Side};
use super::stores::Store;
use crate::common::graph_of;
use crate::copies::support::{has_attributes, noise};
use anyhow::{bail, ensure};
use cuda_safe::{Context, Engine, Error, Result, SourceOrder, Stream};
use cuda_safe_tests::{Rng, TestResult};
use std::any::Any;
use std::collections::{HashMap, HashSet};

/// Whether a store is the source's, its place, its context, and its element size and rank if it has any.
type Key = (bool, Place, usize, Option<(usize, usize)>);

pub struct Rig {
    /// For each context, a stream that runs cases and one that sets and reads memory.
    streams: Vec<Stream>,
    owners: Vec<Stream>,
    stores: HashMap<Key, Box<dyn Store>>,
    noise: Vec<u8>,
    pub engines: HashSet<Engine>,
}

fn key(case: &Case, side: &Side, is_source: bool) -> Key {
    let kind = (case.element.size, case.element.rank);
    (
        is_source,
        side.place,
        side.context,
        side.place.is_shaped().then_some(kind),
    )
}

impl Rig {
    pub fn new(contexts: &[Context]) -> Result<Self> {
        let streams = || {
            contexts
                .iter()
                .map(Context::new_stream)
                .collect::<Result<_>>()
        };
        Ok(Self {
            streams: streams()?,
            owners: streams()?,
            stores: HashMap::new(),
            noise: noise(2 * ARENA),
            engines: HashSet::new(),
        })
    }

    /// Sets the memory of a side to random bytes, and returns them.
    fn prepare(&mut self, rng: &mut Rng, case: &Case, side: &Side, key: Key) -> Result<Vec<u8>> {
        let owner = &self.owners[side.context];
        let mut store = match self.stores.remove(&key) {
            Some(store) => store,
            None => (case.element.allocate)(owner, side.place, case.element.rank)?,
        };
        let image = &self.noise[rng.usize(..ARENA)..][..side.image];
        store.set(owner, image)?;
        self.stores.insert(key, store);
        Ok(image.to_vec())
    }

    fn call(&mut self, case: &Case, dst: Key, src: Key) -> Result<()> {
        let [dst, mut src] = self.stores.get_disjoint_mut([&dst, &src]);
        let dst = dst.expect("it has been prepared");
        src = src.filter(|_| case.src.is_some() && case.dst.form != Form::Cell);
        let mut call = |stream: &Stream, asks| {
            let src = src.as_deref_mut().map(|src| &mut **src as &mut dyn Any);
            (case.element.call)(Call { case, stream, asks }, &mut **dst, src)
        };
        let stream = &mut self.streams[case.context];
        if case.manner == Manner::Captured {
            let graph = graph_of(stream, |stream| call(stream, false).map(drop))?;
            return stream.replay(&graph).and(graph.close());
        }
        if case.manner == Manner::Stream && case.src.is_some() && !case.shape.contains(&0) {
            self.engines.extend(call(stream, true)?);
        }
        call(stream, false).map(drop)
    }

    /// Returns whether the documentation gives this error for the case.
    fn may_refuse(&self, case: &Case, overlaps: bool, error: &Error) -> bool {
        let context = |index: usize| self.streams[index].context();
        let out_of_reach = |side: &Side| {
            !matches!(side.place, Place::Host | Place::Pinned)
                && !context(case.context).has_peer_access(context(side.context))
        };
        let pooled = |side: &Side| matches!(side.place, Place::Pool | Place::Pitched);
        match error {
            Error::Overlap(_) if case.dst.form == Form::Cell => {
                overlaps || case.dst.steps.iter().any(|&step| step > 1)
            }
            Error::Unsupported { .. } if !has_attributes() => case
                .options
                .is_some_and(|options| options == options.source_order(SourceOrder::DuringCall)),
            Error::Capture(_) if case.manner == Manner::Captured => match case.src {
                Some(_) => case.sides().any(|side| pooled(side) && out_of_reach(side)),
                None => case.dst.place.is_array() || out_of_reach(&case.dst),
            },
            _ => false,
        }
    }

    /// Returns whether the case was carried out, as opposed to rightly refused.
    pub fn run(&mut self, rng: &mut Rng, case: &Case) -> TestResult<bool> {
        let size = case.element.size;
        let to = case.dst.offsets(&case.shape, size);
        let dst = key(case, &case.dst, false);
        let src = key(case, case.src.as_ref().unwrap_or(&case.dst), true);
        let before = self.prepare(rng, case, &case.dst, dst)?;
        let (source, from) = match &case.src {
            None => (case.value.to_vec(), vec![0; to.len()]),
            Some(side) if side.form == Form::Cell => {
                (before.clone(), side.offsets(&case.shape, size))
            }
            Some(side) => (
                self.prepare(rng, case, side, src)?,
                side.offsets(&case.shape, size),
            ),
        };
        let overlaps = case.dst.form == Form::Cell && {
            let written = HashSet::<_>::from_iter(&to);
            from.iter().any(|offset| written.contains(offset))
        };

        let mut expected = before.clone();
        let outcome = self.call(case, dst, src);
        let was_done = outcome.is_ok();
        match outcome {
            Ok(()) => {
                ensure!(!overlaps, "the sides overlap, and the copy was accepted");
                for (&to, &from) in to.iter().zip(&from) {
                    expected[to..to + size].copy_from_slice(&source[from..from + size]);
                }
            }
            Err(error) if self.may_refuse(case, overlaps, &error) => {}
            Err(error) => return Err(error.into()),
        }

        let found = self.stores[&dst].get(&self.owners[case.dst.context], before.len())?;
        if found != expected {
            let wrong = Vec::from_iter((0..found.len()).filter(|&at| found[at] != expected[at]));
            let stale = wrong.iter().filter(|&&at| found[at] == before[at]).count();
            let outside = wrong
                .iter()
                .filter(|&&at| expected[at] == before[at])
                .count();
            bail!(
                "wrong bytes; {} from {} to {}: {stale} unchanged, {outside} that should have been",
                wrong.len(),
                wrong[0],
                wrong[wrong.len() - 1]
            );
        }
        Ok(was_done)
    }
}
