//! A graph as it was instantiated: checked, and cut into chains of nodes that can each be a lane.

use std::sync::Arc;

use super::State;
use super::conditional::Conditional;
use super::failure::{Outcome, ensure, valid};
use super::graph::{Condition, Content, Node, UserObject};
use super::queue::{Action, Work};
use super::table::Handle;
use super::transfer::{Side, Source};
use crate::race::Clock;
use crate::sys::CUresult;

/// Past this many chains, a node continues one that it does not depend on. That keeps clocks short. It can hide a
/// race, and cannot invent one.
const CHAIN_LIMIT: usize = 256;

pub(crate) struct Step {
    pub chain: usize,
    /// The indices of the steps that it depends on.
    pub after: Vec<usize>,
    pub work: Arc<Work>,
}

/// The nodes of one graph or body, in the order in which they were added as far as their edges allow.
pub(crate) struct Plan {
    pub steps: Vec<Step>,
    pub chains: usize,
}

/// All that an executable graph takes from a graph and its bodies.
pub(crate) struct Instance {
    pub plan: Plan,
    /// In the order of their creation.
    pub conditions: Vec<Condition>,
    pub objects: Vec<Arc<UserObject>>,
}

impl Plan {
    /// Puts each step at the end of a chain that it follows anyway, so that chains add no order to the edges.
    fn new(mut steps: Vec<Step>) -> Self {
        let (mut lengths, mut chains) = (Clock::default(), 0);
        let mut clocks = Vec::<Clock>::with_capacity(steps.len());
        for index in 0..steps.len() {
            let mut clock = Clock::default();
            let after = &steps[index].after;
            after.iter().for_each(|&each| clock.join(&clocks[each]));
            let nearest = after.iter().rev().map(|&each| steps[each].chain);
            let chain = (nearest.chain(0..chains))
                .find(|&chain| clock.get(chain) == lengths.get(chain))
                .unwrap_or(match chains {
                    CHAIN_LIMIT => index % CHAIN_LIMIT,
                    new => new,
                });
            chains = chains.max(chain + 1);
            clock.raise(chain, lengths.tick(chain));
            clocks.push(clock);
            steps[index].chain = chain;
        }
        Plan { steps, chains }
    }

    /// Returns an order to run the steps in. As among streams, of what may run the latest goes first.
    pub fn latest_first(&self) -> Vec<usize> {
        let mut chains = vec![Vec::new(); self.chains];
        for (index, step) in self.steps.iter().enumerate().rev() {
            chains[step.chain].push(index);
        }
        let mut is_done = vec![false; self.steps.len()];
        let next = || {
            let firsts = chains.iter().filter_map(|chain| chain.last().copied());
            let can_start = |&index: &usize| self.steps[index].after.iter().all(|&it| is_done[it]);
            let index = firsts.filter(can_start).max()?;
            is_done[index] = true;
            chains[self.steps[index].chain].pop()
        };
        std::iter::from_fn(next).collect()
    }

    /// Returns what a step follows from its very start, which for a dependent launch leaves out the kernels before it.
    ///
    /// `starts` has the same for the steps before it, and `end` gives the clock after one.
    pub fn start_of<'a>(
        &self,
        step: &Step,
        origin: &Clock,
        starts: &'a [Clock],
        end: impl Fn(usize) -> &'a Clock,
    ) -> Clock {
        let mut clock = origin.clone();
        for &before in &step.after {
            clock.join(match self.overlaps(step, before) {
                true => &starts[before],
                false => end(before),
            });
        }
        clock
    }

    /// Returns whether a step may start before its dependency `before` has ended.
    pub fn overlaps(&self, step: &Step, before: usize) -> bool {
        step.work.action.is_dependent()
            && matches!(self.steps[before].work.action, Action::Launch(_))
    }
}

/// Returns the indices of some nodes, each after those that it depends on, and the place of each node in that list.
fn sorted(nodes: &[Node]) -> Outcome<(Vec<usize>, Vec<usize>)> {
    let (mut order, mut places) = (Vec::new(), vec![usize::MAX; nodes.len()]);
    for first in 0..nodes.len() {
        let mut path = vec![first];
        while let Some(&last) = path.last().filter(|_| places[first] == usize::MAX) {
            // Only a cycle is longer.
            valid(path.len() <= nodes.len())?;
            match nodes[last]
                .after
                .iter()
                .find(|&&it| places[it] == usize::MAX)
            {
                Some(&before) => path.push(before),
                None => {
                    places[last] = order.len();
                    order.extend(path.pop());
                }
            }
        }
    }
    Ok((order, places))
}

impl State {
    pub fn instance_of(&self, graph: Handle) -> Outcome<Instance> {
        valid(self.graphs.get(graph)?.parent.is_none())?;
        self.check_unbroken(graph)?;
        let (mut conditions, mut objects) = (Vec::new(), Vec::new());
        for handle in self.with_bodies(graph)? {
            let is_open = self.is_being_captured(handle);
            ensure(!is_open, CUresult::CUDA_ERROR_ILLEGAL_STATE)?;
            let each = self.graphs.get(handle)?;
            valid(each.conditions.iter().all(|it| it.has_node))?;
            conditions.extend_from_slice(&each.conditions);
            objects.extend_from_slice(&each.objects);
        }
        conditions.sort_by_key(|condition| condition.handle);
        Ok(Instance {
            plan: self.plan_of(graph, &mut 0)?,
            conditions,
            objects,
        })
    }

    /// `lanes` counts the chains of the bodies so far, within the outermost conditional node.
    fn plan_of(&self, graph: Handle, lanes: &mut usize) -> Outcome<Plan> {
        let (graph, mut steps) = (self.graphs.get(graph)?, Vec::new());
        let (order, places) = sorted(&graph.nodes)?;
        for node in order.into_iter().map(|index| &graph.nodes[index]) {
            let work = match node.content {
                Content::Work(ref work) => work.clone(),
                Content::Conditional {
                    condition,
                    is_loop,
                    ref body,
                    site,
                    partition,
                } => {
                    if graph.parent.is_none() {
                        *lanes = 1;
                    }
                    let body = self.plan_of(**body, lanes)?;
                    let suits = |step: &Step| {
                        step.work.site.context == site.context
                            && self.suits_a_body(&step.work, partition)
                    };
                    valid(body.steps.iter().all(suits))?;
                    let first_lane = *lanes;
                    *lanes += body.chains;
                    let conditional = Conditional {
                        condition,
                        is_loop,
                        first_lane,
                        order: body.latest_first(),
                        body,
                    };
                    Work::new("a conditional node", site, Action::Conditional(conditional))
                }
            };
            steps.push(Step {
                chain: 0,
                after: node.after.iter().map(|&it| places[it]).collect(),
                work,
            });
        }
        Ok(Plan::new(steps))
    }

    /// The device runs a body by itself, so its copies can use only memory that a kernel could.
    fn suits_a_body(&self, work: &Work, partition: Option<Handle>) -> bool {
        let is_reached = |side: &Side| {
            let block = self.memory.find(side.layout.address);
            !side.is_array && block.is_some_and(|block| self.reaches(work.site, block, false))
        };
        match &work.action {
            Action::Launch(launch) => launch.partition == partition,
            Action::Conditional(_) => true,
            Action::Transfer(all) => all.iter().all(|transfer| {
                is_reached(&transfer.to)
                    && !matches!(&transfer.from, Source::Memory(side) if !is_reached(side))
            }),
            _ => false,
        }
    }
}
