//! The steps of a random program that capture, update and replay.

use super::super::choose::Chooser;
use super::super::op::Op;
use super::super::part::{Memory, Part, VOLUME};
use super::super::plan::{self, Planner, Recorder, Step};
use super::{Kind, Program};
use anyhow::{Context as _, Result};
use cuda_safe::{Capture, Graph, Partial, Stream};

const GRAPHS: usize = 3;

/// All that it takes to make a capture again.
#[derive(Clone, Debug)]
struct Recipe {
    /// Their ids.
    streams: Vec<u64>,
    steps: Vec<Step>,
    shares_temporaries: bool,
    trusts_claims: bool,
    has_guests: bool,
    /// A memory of which a copy outlives the capture.
    output_of: Option<usize>,
}

pub struct Captured {
    graph: Graph,
    recipe: Recipe,
}

impl Program<'_> {
    fn draw_recipe(&mut self) -> Option<Recipe> {
        let can = |&index: &usize| matches!(self.kinds[index], Kind::Owned | Kind::Borrowed { .. });
        let mut streams = Vec::from_iter(
            (0..self.streams.len())
                .filter(can)
                .map(|it| &self.streams[it]),
        );
        if streams.is_empty() {
            return None;
        }
        self.rng.shuffle(&mut streams);
        let most = if self.rng.bool() { 1 } else { streams.len() };
        streams.truncate(self.rng.usize(1..=most));
        let mut planner = Planner {
            choose: Chooser::new(&mut self.rng, &self.memories),
            model: &mut self.model,
            contexts: streams.iter().map(|stream| stream.context()).collect(),
            temporaries: Vec::new(),
        };
        let steps = planner.steps(&Vec::from_iter(0..streams.len()), 0);
        let source = planner.choose.memory(false, None);
        Some(Recipe {
            streams: streams.iter().map(|stream| stream.id()).collect(),
            steps,
            shares_temporaries: self.rng.u8(..3) == 0,
            trusts_claims: self.rng.bool(),
            has_guests: self.rng.u8(..6) == 0,
            output_of: (self.rng.u8(..3) == 0).then_some(source),
        })
    }

    /// Returns an open capture with all the work in it. The copy into an output becomes one of the recipe's steps.
    fn record(&mut self, recipe: &mut Recipe) -> Result<Capture> {
        let find = |id: &u64| self.streams.iter().find(|stream| stream.id() == *id);
        let streams = Vec::from_iter(recipe.streams.iter().filter_map(find));
        let capture = streams[0].begin_capture()?;
        (streams[1..].iter()).try_for_each(|stream| capture.add_stream(stream))?;
        if recipe.shares_temporaries {
            capture.share_temporaries(&self.pool);
        }
        if recipe.trusts_claims {
            // SAFETY: every launch and loan of an `Op` claims all that it touches.
            unsafe { capture.trust_claims() };
        }
        if recipe.has_guests {
            capture.refuse_other_work();
            capture.allow_other_threads();
        }
        let mut recorder = Recorder {
            sites: self.sites,
            streams: &streams,
            memories: &mut self.memories,
            event: None,
        };
        recorder.record(&recipe.steps)?;

        if let Some(source) = recipe.output_of.take() {
            let last = streams[streams.len() - 1];
            let from = self.memories[&source].view(&Part::whole(source))?;
            let output = if self.rng.bool() {
                last.keep_output(&streams[0].upload(from)?)?
            } else {
                let mut output = match recipe.shares_temporaries {
                    true => last.zeroed_output(VOLUME)?,
                    false => last.zeroed(VOLUME)?,
                };
                streams[0].copy(&mut output, from)?;
                output
            };
            // It takes the place of its source among the program's memories.
            let id = self.model.add(vec![0; VOLUME]);
            self.memories.remove(&source);
            self.memories.insert(id, Memory::Device(output));
            let copy = Op::Copy(Part::whole(id), Part::whole(source), None);
            recipe.steps.push(Step::Op(copy, 0));
        }
        Ok(capture)
    }

    pub(super) fn capture(&mut self) -> Result<()> {
        let Some(mut recipe) = self.draw_recipe() else {
            return Ok(());
        };
        let graph = self
            .record(&mut recipe)
            .and_then(|capture| Ok(capture.end()?));
        let graph = graph.with_context(|| format!("a capture of {recipe:?}"))?;
        if self.graphs.len() == GRAPHS {
            self.graphs.remove(0);
        }
        self.graphs.push(Captured { graph, recipe });
        Ok(())
    }

    /// Gives a graph other numbers, if its streams and its memory are still there, or else quite other work.
    pub(super) fn update(&mut self) -> Result<()> {
        let index = self.rng.usize(..self.graphs.len());
        let mut recipe = self.graphs[index].recipe.clone();
        let is_alive = |id: &u64| self.streams.iter().any(|stream| stream.id() == *id);
        let is_possible = recipe.streams.iter().all(is_alive)
            && (plan::accesses(&recipe.steps).iter())
                .all(|(part, _)| self.memories.contains_key(&part.memory));
        if is_possible && self.rng.u8(..5) > 0 {
            plan::vary(&mut recipe.steps, &mut self.rng);
            recipe.trusts_claims ^= self.rng.u8(..5) == 0;
        } else if let Some(other) = self.draw_recipe() {
            recipe = other;
        } else {
            return Ok(());
        }
        let capture = self.record(&mut recipe);
        let updated = capture.and_then(|capture| Ok(self.graphs[index].graph.update(capture)?));
        updated.with_context(|| format!("an update to {recipe:?}"))?;
        self.graphs[index].recipe = recipe;
        Ok(())
    }

    /// Replays a graph: once, with claims for some of its memory, or on several threads at once.
    pub(super) fn replay(&mut self) -> Result<()> {
        let Captured { graph, recipe } = &self.graphs[self.rng.usize(..self.graphs.len())];
        let fit = Vec::from_iter(
            (self.streams.iter()).filter(|stream| stream.context() == graph.context()),
        );
        let form = self.rng.u8(..8);
        let chosen = Vec::from_iter(
            (0..if form < 2 { 3 } else { 1 }).filter_map(|_| self.rng.choice(&fit).copied()),
        );
        let replayed = match (form, &chosen[..]) {
            (2, [stream]) => (fit[0].prepare_replay(graph)).and_then(|()| stream.replay(graph)),
            (3..6, [stream]) => {
                let (accesses, mut partials) = (plan::accesses(&recipe.steps), Vec::new());
                for (&id, memory) in &mut self.memories {
                    let parts = accesses.iter().filter(|(part, _)| part.memory == id);
                    if memory.is_array() || parts.clone().next().is_none() || self.rng.u8(..3) == 0
                    {
                        continue;
                    }
                    let elements = |is_written| {
                        let parts = parts.clone().filter(move |it| it.1 == is_written);
                        parts
                            .flat_map(|(part, _)| part.indices())
                            .map(|at| at..at + 1)
                    };
                    let whole = Partial::new(memory.view_mut(&Part::whole(id))?);
                    partials.push(whole.reads(elements(false))?.writes(elements(true))?);
                }
                // SAFETY: these are all the elements of those memories that the steps touch.
                unsafe { stream.replay_partial(graph, &partials) }
            }
            _ => replay_at_once(graph, &chosen),
        };
        replayed.with_context(|| format!("a replay (form {form}) on {chosen:?} of {recipe:?}"))?;
        (0..chosen.len()).for_each(|_| plan::apply(&recipe.steps, &mut self.model));
        Ok(())
    }
}

/// Replays a graph on each stream, all but the first from a thread of its own.
fn replay_at_once(graph: &Graph, streams: &[&Stream]) -> cuda_safe::Result<()> {
    std::thread::scope(|scope| {
        let others = streams.iter().skip(1);
        let others = Vec::from_iter(others.map(|stream| scope.spawn(|| stream.replay(graph))));
        let first = streams
            .first()
            .map_or(Ok(()), |stream| stream.replay(graph));
        (others.into_iter())
            .map(|other| other.join().expect("it does not panic"))
            .fold(first, cuda_safe::Result::and)
    })
}
