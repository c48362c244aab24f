//! Executable graphs, and their replay.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::State;
use super::conditional::Conditions;
use super::failure::Outcome;
use super::plan::Instance;
use super::queue::{Action, Point, Surroundings};
use super::stream::{Record, Target};
use super::table::Handle;

pub(crate) struct Executable {
    pub instance: Arc<Instance>,
    pub flags: u64,
    /// When the graph that it was made from was born.
    pub source: u64,
    /// The events that have been put in the place of those of some nodes, by the tickets of their work.
    pub events: BTreeMap<u64, Handle>,
    /// The lane of each chain.
    lanes: Vec<usize>,
    /// The end of the last replay, which the next one follows.
    pub end: Point,
    /// The end of the last upload. The driver does not promise that a replay follows it.
    uploaded: Point,
}

impl State {
    pub fn instantiate(&mut self, instance: Instance, flags: u64, source: u64) -> Executable {
        Executable {
            lanes: (0..instance.plan.chains)
                .map(|_| self.queue.open_lane())
                .collect(),
            instance: Arc::new(instance),
            flags,
            events: BTreeMap::new(),
            source,
            end: Point::default(),
            uploaded: Point::default(),
        }
    }

    pub fn destroy_executable(&mut self, handle: Handle) -> Outcome {
        for lane in self.executables.remove(handle)?.lanes {
            self.queue.close_lane(lane);
        }
        Ok(())
    }

    pub fn upload_graph(&mut self, handle: Handle, stream: Target) -> Outcome {
        let mut end = self.end_of(stream)?;
        let executable = self.executables.get_mut(handle)?;
        end.join(&executable.end);
        end.join(&executable.uploaded);
        executable.uploaded = end.clone();
        self.wait_for(stream, &end)
    }

    pub fn replay(&mut self, handle: Handle, stream: Target) -> Outcome {
        let mut origin = self.end_of(stream)?;
        let executable = self.executables.get(handle)?;
        origin.join(&executable.end);
        let (instance, lanes) = (executable.instance.clone(), executable.lanes.clone());
        let (plan, conditions) = (&instance.plan, Conditions::new(&instance.conditions));
        let has_dependents = plan.steps.iter().any(|it| it.work.action.is_dependent());

        let (mut starts, mut ends) = (Vec::new(), Vec::<Point>::new());
        for step in &plan.steps {
            let lane = lanes[step.chain];
            let before = &mut self.queue.lanes[lane].end;
            before.join(&origin);
            step.after.iter().for_each(|&each| before.join(&ends[each]));
            if has_dependents {
                starts.push(plan.start_of(step, &origin.clock, &starts, |it| &ends[it].clock));
            }
            let surroundings = Surroundings {
                start: (starts.last().filter(|_| step.work.action.is_dependent())).cloned(),
                conditions: conditions.clone(),
            };
            self.enqueue(lane, stream.handle, step.work.clone(), surroundings);
            let end = self.queue.lanes[lane].end.clone();
            if let Action::Record(first) = step.work.action {
                let given = self.executables.get(handle)?.events.get(&step.work.ticket);
                let event = self.events.get_mut(given.copied().unwrap_or(first))?;
                (event.record, event.asked) = (Some(Record::Queued(end.clone())), 0);
            }
            ends.push(end);
        }
        let mut end = origin;
        for lane in lanes {
            end.join(&self.queue.lanes[lane].end);
        }
        self.wait_for(stream, &end)?;
        self.queue.lanes[stream.lane].last.join(&end.clock);
        self.executables.get_mut(handle)?.end = end;
        Ok(())
    }
}
