//! What a random capture records: how it is drawn and queued, and what a replay of it means on the CPU.

use super::choose::{Chooser, Limits};
use super::op::{Memories, Model, Op};
use super::part::{Memory, Part, VOLUME};
use super::{Site, site_of};
use cuda_safe::{Context, Event, Result, Stream};
use cuda_safe_tests::{Rng, driver_is_at_least};

/// Bodies nest this deep.
const DEPTH: usize = 3;
/// Elements in a large temporary.
const LARGE: usize = 300_000;

/// A stream is given by its index among those of the capture.
#[derive(Clone, Debug)]
pub enum Step {
    Op(Op, usize),
    /// Makes a temporary, which is a memory like any other until it is dropped.
    Allocate(usize, Contents, usize),
    Drop(usize),
    Record(usize),
    /// For the last event that was recorded.
    Wait(usize),
    Body {
        stream: usize,
        flag: Part,
        /// A branch has none.
        most_rounds: Option<u32>,
        steps: Vec<Step>,
    },
}

#[derive(Clone, Debug)]
pub enum Contents {
    Zeros,
    /// The start of a large allocation, whose place is reused at once, and may be virtual memory.
    LargeZeros,
    CopyOf(usize),
    /// A host slice that counts up from this.
    Constants(u32),
}

fn constants(first: u32) -> Vec<u32> {
    (0..VOLUME as u32)
        .map(|at| first.wrapping_add(at))
        .collect()
}

/// Draws the steps of one capture.
pub struct Planner<'a> {
    pub choose: Chooser<'a>,
    pub model: &'a mut Model,
    /// That of each stream.
    pub contexts: Vec<&'a Context>,
    /// The live ones, each with the depth at which it was made.
    pub temporaries: Vec<(usize, usize)>,
}

impl Planner<'_> {
    /// Draws a sequence on some of the streams, which drops the temporaries that it makes.
    pub fn steps(&mut self, streams: &[usize], depth: usize) -> Vec<Step> {
        let (mut steps, mut stream) = (Vec::new(), streams[0]);
        let limits = if depth == 0 {
            Limits::Capture
        } else {
            Limits::Body
        };
        for _ in 0..self.choose.rng.usize(..if depth == 0 { 24 } else { 10 }) {
            // Only a run of operations on one stream is spread over chains.
            if self.choose.rng.u8(..4) == 0 {
                stream = streams[self.choose.rng.usize(..streams.len())];
            }
            match self.choose.rng.u8(..24) {
                0..4 => steps.push(self.allocate(stream, depth)),
                // In a body this may be one from outside, which the next round still needs.
                4..7 if !self.temporaries.is_empty() => {
                    let index = self.choose.rng.usize(..self.temporaries.len());
                    let id = self.temporaries[index].0;
                    let target = self.choose.memory(false, Some(id));
                    steps.push(Step::Op(
                        self.choose.mix(Part::whole(target), Part::whole(id)),
                        stream,
                    ));
                    steps.push(self.drop(index));
                }
                7 => steps.push(Step::Record(stream)),
                8 => steps.push(Step::Wait(stream)),
                9..11 if depth < DEPTH && driver_is_at_least(12, 4) => {
                    steps.extend(self.body(streams, stream, depth))
                }
                _ => steps.push(Step::Op(self.choose.op(limits), stream)),
            }
        }
        while self
            .temporaries
            .last()
            .is_some_and(|&(_, made)| made == depth)
        {
            steps.push(self.drop(self.temporaries.len() - 1));
        }
        steps
    }

    fn allocate(&mut self, stream: usize, depth: usize) -> Step {
        let contents = match self.choose.rng.u8(..5) {
            0 => Contents::Zeros,
            2 | 3 => Contents::LargeZeros,
            1 => Contents::CopyOf(self.choose.memory(false, None)),
            _ => Contents::Constants(self.choose.rng.u32(..)),
        };
        let id = self.model.add(vec![0; VOLUME]);
        self.choose.is_array.insert(id, false);
        self.temporaries.push((id, depth));
        Step::Allocate(id, contents, stream)
    }

    fn drop(&mut self, index: usize) -> Step {
        let (id, _) = self.temporaries.remove(index);
        self.choose.is_array.remove(&id);
        Step::Drop(id)
    }

    /// The flag is any element. Those of a used memory are seldom zero, so it is often set first, or cleared in the body.
    fn body(&mut self, streams: &[usize], stream: usize, depth: usize) -> Vec<Step> {
        let memory = self.choose.memory(false, None);
        let flag = self.choose.part(memory, [1; 3]);
        let set = |value| Step::Op(Op::Fill(flag, value), stream);
        let mut inside = streams.to_vec();
        inside.retain(|&it| self.contexts[it] == self.contexts[stream]);
        let mut steps = self.steps(&inside, depth + 1);
        let rng = &mut *self.choose.rng;
        if rng.u8(..5) == 0 {
            steps.insert(0, set(0));
        }
        let body = Step::Body {
            stream,
            flag,
            most_rounds: [None, None, Some(0), Some(2), Some(2), Some(3)][rng.usize(..6)],
            steps,
        };
        match rng.u8(..6) {
            0 => vec![set(0), body],
            1..4 => vec![set(1), body],
            _ => vec![body],
        }
    }
}

/// Queues steps into a capture.
pub struct Recorder<'a> {
    pub sites: &'a [Site],
    pub streams: &'a [&'a Stream],
    pub memories: &'a mut Memories,
    pub event: Option<Event>,
}

impl Recorder<'_> {
    pub fn record(&mut self, steps: &[Step]) -> Result<()> {
        steps.iter().try_for_each(|step| self.step(step))
    }

    fn allocate(&self, stream: &Stream, contents: &Contents) -> Result<Memory> {
        let buffer = match *contents {
            Contents::Zeros => stream.zeroed(VOLUME),
            Contents::CopyOf(id) => stream.upload(self.memories[&id].view(&Part::whole(id))?),
            Contents::Constants(first) => stream.upload(&constants(first)),
            Contents::LargeZeros => {
                // SAFETY: the only part that is kept is filled at once.
                let part = unsafe { stream.uninit(LARGE) }?
                    .into_shared()
                    .slice(..VOLUME)?;
                stream.fill(part.region_mut(..)?, 0)?;
                return Ok(Memory::Shared(part));
            }
        };
        buffer.map(Memory::Device)
    }

    fn step(&mut self, step: &Step) -> Result<()> {
        let streams = self.streams;
        match *step {
            Step::Op(ref op, on) => {
                op.queue(site_of(self.sites, streams[on]), streams[on], self.memories)?
            }
            Step::Allocate(id, ref contents, on) => {
                let memory = self.allocate(streams[on], contents)?;
                self.memories.insert(id, memory);
            }
            Step::Drop(id) => drop(self.memories.remove(&id)),
            Step::Record(on) => self.event = Some(streams[on].record_event()?),
            Step::Wait(on) => (self.event.iter()).try_for_each(|event| streams[on].wait(event))?,
            Step::Body {
                stream,
                ref flag,
                most_rounds,
                ref steps,
            } => {
                let flag = self.memories[&flag.memory].view(flag)?;
                let conditional = match most_rounds {
                    Some(most) => streams[stream].repeat_while(flag, most),
                    None => streams[stream].run_if(flag),
                };
                conditional.body(|| self.record(steps))?;
            }
        }
        Ok(())
    }
}

/// Runs steps in sequence.
pub fn apply(steps: &[Step], model: &mut Model) {
    for step in steps {
        match *step {
            Step::Op(ref op, _) => model.apply(op),
            Step::Allocate(id, Contents::Zeros | Contents::LargeZeros, _) => model.0[id].fill(0),
            Step::Allocate(id, Contents::CopyOf(source), _) => {
                model.0[id] = model.0[source].clone()
            }
            Step::Allocate(id, Contents::Constants(first), _) => model.0[id] = constants(first),
            Step::Drop(_) | Step::Record(_) | Step::Wait(_) => {}
            Step::Body {
                ref flag,
                most_rounds,
                ref steps,
                ..
            } => {
                for _ in 0..most_rounds.unwrap_or(1) {
                    if model.read(flag) != [0] {
                        apply(steps, model);
                    }
                }
            }
        }
    }
}

/// Returns the parts that steps may touch, but for those of their temporaries, and whether each is written.
pub fn accesses(steps: &[Step]) -> Vec<(Part, bool)> {
    let mut all = Vec::new();
    for step in steps {
        match *step {
            Step::Op(ref op, _) => all.extend(op.accesses()),
            Step::Allocate(_, Contents::CopyOf(source), _) => {
                all.push((Part::whole(source), false))
            }
            Step::Body {
                flag, ref steps, ..
            } => all.extend(accesses(steps).into_iter().chain([(flag, false)])),
            _ => {}
        }
    }
    let is_temporary = |id| {
        steps
            .iter()
            .any(|step| matches!(*step, Step::Allocate(made, ..) if made == id))
    };
    all.retain(|(part, _)| !is_temporary(part.memory));
    all
}

/// Gives steps other numbers. That mostly keeps the graph's shape, but a fill may become another kind of node.
pub fn vary(steps: &mut [Step], rng: &mut Rng) {
    for step in steps {
        match step {
            Step::Op(Op::Affine(_, _, factors, ..) | Op::FromZeros(_, factors, _), _) => {
                *factors = [rng.u32(..) | 1, rng.u32(..)];
            }
            Step::Op(Op::Fill(_, value), _) if rng.u8(..4) == 0 => {
                *value = rng.u32(..) * rng.u32(..2)
            }
            Step::Allocate(_, Contents::Constants(first), _) => *first = rng.u32(..),
            Step::Body {
                most_rounds, steps, ..
            } => {
                *most_rounds = most_rounds.map(|_| rng.u32(..4));
                vary(steps, rng);
            }
            _ => {}
        }
    }
}
