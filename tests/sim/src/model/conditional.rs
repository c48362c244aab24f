//! Runs conditional nodes.
//!
//! How often a body runs is known only then, so the node is one operation in the queue. The race detector tells the
//! steps within it apart by lanes and clocks of their own.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};

use super::State;
use super::failure::{INVALID_VALUE, Outcome, misuse};
use super::graph::Condition;
use super::plan::Plan;
use super::queue::{Action, Work};
use super::table::Handle;
use crate::race::{Access, Clock, History, Stamp};
use crate::sys::CUresult;

/// A node whose loops together have this many rounds is taken to be endless.
const ROUND_LIMIT: u32 = 250_000;

pub(crate) struct Conditional {
    pub condition: u64,
    pub is_loop: bool,
    pub body: Plan,
    /// The inner lane of the body's first chain. Lane 0 is for the outermost node's own tests.
    pub first_lane: usize,
    pub order: Vec<usize>,
}

struct Variable {
    context: Handle,
    value: Option<u32>,
    history: History,
}

/// The values of the conditional handles in one replay. Other work has none.
#[derive(Clone, Default)]
pub(crate) struct Conditions(Option<Arc<Mutex<BTreeMap<u64, Variable>>>>);

impl Conditions {
    pub fn new(all: &[Condition]) -> Self {
        let variables = all.iter().map(|each| {
            let variable = Variable {
                context: each.context,
                value: each.default,
                history: History::default(),
            };
            (each.handle, variable)
        });
        Self((!all.is_empty()).then(|| Arc::new(Mutex::new(variables.collect()))))
    }

    /// Gives a handle the value `new`, if there is one, and returns its value.
    pub fn access(
        &self,
        handle: u64,
        new: Option<u32>,
        context: Handle,
        access: Access<'_>,
    ) -> Outcome<u32> {
        let wrong = |what| misuse(INVALID_VALUE, format!("the condition {handle:#x} {what}"));
        let mut all =
            (self.0.as_ref()).map(|all| all.lock().unwrap_or_else(PoisonError::into_inner));
        let variable = (all.as_mut().and_then(|all| all.get_mut(&handle)))
            .filter(|variable| variable.context == context)
            .ok_or_else(|| wrong("is not of this replay, or not of this context".into()))?;
        if let Some(race) = variable.history.record(0..1, new.is_some(), access) {
            return Err(wrong(format!("is in a race with {}", race.other)));
        }
        variable.value = new.or(variable.value);
        (variable.value).ok_or_else(|| wrong("has not been set in this replay".into()))
    }
}

/// One run of an outermost conditional node.
struct Run<'a> {
    state: &'a mut State,
    outer: Access<'a>,
    conditions: &'a Conditions,
    /// How many steps each inner lane has had.
    counts: Clock,
    rounds: u32,
    /// How many kernels had stopped at something that is not simulated, before this run.
    gaps: usize,
}

impl Run<'_> {
    /// Counts a step on an inner lane, in `clock` too.
    fn stamp(&mut self, lane: usize, name: &'static str, clock: &mut Clock) -> Stamp {
        let number = self.counts.tick(lane);
        clock.raise(lane, number);
        Stamp {
            inner: (lane, number),
            name,
            ..self.outer.stamp
        }
    }

    /// Runs a node that stands on `lane`, and moves `clock` to its end.
    fn node(&mut self, node: &Conditional, work: &Work, lane: usize, clock: &mut Clock) -> Outcome {
        let device = work.site.device;
        while self.state.healthy(device).is_ok() && self.state.gaps.untold.len() == self.gaps {
            let access = Access {
                stamp: self.stamp(lane, work.name, clock),
                inner: clock,
                ..self.outer
            };
            if (self.conditions).access(node.condition, None, work.site.context, access)? == 0 {
                break;
            }
            self.rounds += 1;
            if self.rounds > ROUND_LIMIT {
                self.state.devices[device].fault = Some(CUresult::CUDA_ERROR_LAUNCH_TIMEOUT);
                let line = format!("an endless loop: it was stopped after {ROUND_LIMIT} rounds");
                return Err(misuse(INVALID_VALUE, line));
            }
            self.round(node, clock)?;
            if !node.is_loop {
                break;
            }
        }
        Ok(())
    }

    fn round(&mut self, node: &Conditional, origin: &mut Clock) -> Outcome {
        let body = &node.body;
        let mut starts = vec![Clock::default(); body.steps.len()];
        let mut ends = starts.clone();
        for &index in &node.order {
            let step = &body.steps[index];
            let (lane, work) = (node.first_lane + step.chain, &*step.work);
            starts[index] = body.start_of(step, origin, &starts, |it| &ends[it]);
            let mut clock = origin.clone();
            step.after.iter().for_each(|&each| clock.join(&ends[each]));
            if let Action::Conditional(nested) = &work.action {
                self.node(nested, work, lane, &mut clock)?;
            } else {
                let access = Access {
                    stamp: self.stamp(lane, work.name, &mut clock),
                    inner: &clock,
                    ..self.outer
                };
                let overlaps = step.after.iter().any(|&each| body.overlaps(step, each));
                let start = overlaps.then_some(Access {
                    inner: &starts[index],
                    ..access
                });
                self.state.perform(work, access, start, self.conditions);
            }
            ends[index] = clock;
        }
        ends.iter().for_each(|end| origin.join(end));
        Ok(())
    }
}

impl State {
    pub fn run_conditional(
        &mut self,
        node: &Conditional,
        work: &Work,
        outer: Access<'_>,
        conditions: &Conditions,
    ) -> Outcome {
        let mut run = Run {
            gaps: self.gaps.untold.len(),
            state: self,
            outer,
            conditions,
            counts: Clock::default(),
            rounds: 0,
        };
        run.node(node, work, 0, &mut Clock::default())
    }
}
