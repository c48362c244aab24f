//! The driver's executable graph, and its twin for traces, which has an event before and after each operation.

use super::template::Template;
use crate::driver::scope::report;
use crate::driver::{Handle, call, fetch};
use crate::order::{Clock, Node, Pair, Queue};
use crate::sync::{Mutex, lock, lock_unless_forked};
use crate::{Error, Result};
use cuda_safe_trace::record::{self, Activity, Entry, Step, Times};
use cuda_sys::{CUgraphExec, CUgraphExec_st, CUgraphNodeType};
use std::ptr::null_mut;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicPtr, Ordering};

/// All its changes are made under the graph's lock, with the template's contexts alive and the first one current.
#[derive(Default)]
pub(super) struct Executable {
    /// A graph with a loop or a branch can be instantiated only once at a time, so this is null while its twin exists.
    pub(super) plain: AtomicPtr<CUgraphExec_st>,
    /// The caller has been given the plain one, which must then stay.
    is_exposed: AtomicBool,
    twin: Mutex<Twin>,
}

#[derive(Default)]
struct Twin {
    exec: Option<Handle<CUgraphExec_st>>,
    /// The nodes that have been added to the template, two for each step.
    added: Vec<Node>,
    steps: Arc<[Step]>,
    clocks: Vec<Arc<Clock>>,
    /// The driver has refused to make it, so replays are traced as a whole.
    is_refused: bool,
}

/// # Safety
/// It must be null or alive, and not be used again.
unsafe fn destroy(exec: CUgraphExec) -> Result<()> {
    match exec.is_null() {
        true => Ok(()),
        // SAFETY: the caller vouches for it, and the driver lets its replays finish.
        false => unsafe { call!(cuGraphExecDestroy(exec)) },
    }
}

impl Executable {
    /// # Safety
    /// Its contexts must be alive, and it must not be used again.
    pub(super) unsafe fn destroy(&self) -> Result<()> {
        let twin = lock(&self.twin).exec.take().map_or(null_mut(), |it| it.0);
        // SAFETY: both are ours.
        unsafe { destroy(twin).and(destroy(self.plain.load(Ordering::Relaxed))) }
    }

    /// Returns the plain one, unless the twin has taken its place. That does not happen again.
    pub(super) fn expose(&self) -> Option<CUgraphExec> {
        let _no_new_twin = lock_unless_forked(&self.twin);
        self.is_exposed.store(true, Ordering::Relaxed);
        Some(self.plain.load(Ordering::Relaxed)).filter(|it| !it.is_null())
    }

    /// Returns the plain one, which it makes again if the twin has taken its place.
    pub(super) fn plain(&self, template: &Template) -> Result<CUgraphExec> {
        if self.plain.load(Ordering::Relaxed).is_null() {
            self.remove_twin(template)?;
        }
        Ok(self.plain.load(Ordering::Relaxed))
    }

    /// Leaves everything as it was before the first trace.
    pub(super) fn remove_twin(&self, template: &Template) -> Result<()> {
        let mut twin = lock(&self.twin);
        // SAFETY: the twin and the added nodes are ours, and each goes only once.
        unsafe {
            twin.exec.take().map_or(Ok(()), |it| destroy(it.0))?;
            while let Some(node) = twin.added.last() {
                call!(cuGraphDestroyNode(node.0))?;
                twin.added.pop();
            }
        }
        *twin = Twin::default();
        if self.plain.load(Ordering::Relaxed).is_null() {
            (self.plain).store(template.new_exec()?, Ordering::Relaxed);
        }
        Ok(())
    }

    /// Queues a replay that someone watches.
    #[cold]
    pub(super) fn launch(
        &self,
        template: &Template,
        queue: &Queue<'_>,
        activity: Activity,
    ) -> Result<()> {
        let prepare = || self.prepare_twin(template, queue).transpose();
        let twin = record::is_on()
            .then(prepare)
            .flatten()
            .transpose()
            .or_else(|error| {
                report!(
                    Warn,
                    "a graph's replays are traced only as a whole: {error}"
                );
                self.remove_twin(template)?;
                lock(&self.twin).is_refused = true;
                Ok::<_, Error>(None)
            })?;
        let (exec, pairs) =
            twin.map_or_else(|| Ok::<_, Error>((self.plain(template)?, Vec::new())), Ok)?;
        let times = Vec::from_iter(pairs.iter().map(|_| Times::now()));
        // SAFETY: all that the graph uses is alive and ordered, and other threads are kept out.
        let launch = || unsafe { call!(cuGraphLaunch(exec, queue.raw())) };
        let launched = queue.watch(|| Some(activity), [].into_iter(), launch);
        let twin = lock(&self.twin);
        for ((pair, times), clock) in pairs.into_iter().zip(&times).zip(&twin.clocks) {
            clock.put(pair, launched.is_ok().then_some(times));
        }
        if launched.is_ok() && !times.is_empty() {
            let point = (
                queue.timeline().lane.clone(),
                queue.timeline().handed_over() + 1,
            );
            record::add(Entry::Steps(point, twin.steps.clone(), times));
        }
        launched
    }

    /// Returns the twin, with new events for each step, unless the inside of this replay is not to be traced.
    fn prepare_twin(
        &self,
        template: &Template,
        queue: &Queue<'_>,
    ) -> Result<Option<(CUgraphExec, Vec<Pair>)>> {
        let twin = &mut *lock(&self.twin);
        if twin.is_refused {
            return Ok(None);
        }
        // A full trace makes no twin, and keeps the steps to count what it drops.
        if twin.steps.is_empty() {
            let nodes = template.nodes()?;
            let (steps, clocks) = template.notes.steps(&nodes, &template.edges(&nodes)?);
            let or_own = |it: Option<_>| it.unwrap_or_else(|| queue.timeline().clock.clone());
            (twin.steps, twin.clocks) = (steps.into(), clocks.into_iter().map(or_own).collect());
        }
        if !record::has_room(Step::size(&twin.steps)) {
            return Ok(None);
        }
        let take = |clock: &Arc<Clock>| match Arc::ptr_eq(clock, &queue.timeline().clock) {
            true => clock.take(queue.current()),
            false => clock.enter(|current| clock.take(current)),
        };
        let pairs = Vec::from_iter(twin.clocks.iter().map_while(take));
        let exec = match (twin.exec, pairs.len() == twin.clocks.len()) {
            (_, false) => Err(Error::DriverDefect(
                "the driver has failed to make an event",
            )),
            (None, _) => self.make_twin(twin, template, &pairs),
            (Some(exec), _) => {
                let mut all = twin.added.iter().zip(pairs.as_flattened());
                // SAFETY: the nodes are of the graph that it was made from, and the events alive.
                all.try_for_each(|(node, event)| unsafe {
                    call!(cuGraphExecEventRecordNodeSetEvent(exec.0, node.0, event.0))
                })
                .map(|()| exec.0)
            }
        };
        if exec.is_err() {
            (pairs.iter().zip(&twin.clocks)).for_each(|(pair, clock)| clock.put(*pair, None));
        }
        Ok(Some((exec?, pairs)))
    }

    /// The graph keeps all its edges, so the events order nothing that was not ordered.
    fn make_twin(
        &self,
        twin: &mut Twin,
        template: &Template,
        pairs: &[Pair],
    ) -> Result<CUgraphExec> {
        use CUgraphNodeType as Type;
        let nodes = template.nodes()?;
        // SAFETY: the nodes are alive, as their graph is.
        let types = nodes
            .iter()
            .map(|node| unsafe { fetch!(|out| cuGraphNodeGetType(node.0, out)) });
        let types = types.collect::<Result<Vec<Type>>>()?;
        let is_single = types.contains(&Type::CU_GRAPH_NODE_TYPE_CONDITIONAL);
        if types.iter().any(|it| {
            [
                Type::CU_GRAPH_NODE_TYPE_MEM_ALLOC,
                Type::CU_GRAPH_NODE_TYPE_MEM_FREE,
            ]
            .contains(it)
        }) {
            return Err(Error::Capture(
                "another library allocates or frees memory in it",
            ));
        } else if is_single && self.is_exposed.load(Ordering::Relaxed) {
            return Err(Error::Capture(
                "it has a loop or a branch, and Graph::as_raw has given its handle out",
            ));
        }
        let (graph, mut edges) = (template.raw(), Vec::new());
        for event in pairs.as_flattened() {
            // SAFETY: the graph and the event are alive.
            let node = unsafe {
                fetch!(|out| cuGraphAddEventRecordNode(out, graph, null_mut(), 0, event.0))
            }?;
            twin.added.push(Node(node));
        }
        let marks = twin.added.as_chunks::<2>().0;
        for (step, &[start, end]) in twin.steps.iter().zip(marks) {
            edges.extend([(start, nodes[step.first]), (nodes[step.last], end)]);
            edges.extend(
                step.after
                    .iter()
                    .map(|(earlier, _)| (marks[*earlier][1], start)),
            );
        }
        // SAFETY: the nodes are of this graph, and the lists as long as is said. The plain one is not used again.
        unsafe {
            edges.iter().try_for_each(|(from, to)| {
                call!(cuGraphAddDependencies(graph, &from.0, &to.0, 1))
            })?;
            if is_single {
                destroy(self.plain.swap(null_mut(), Ordering::Relaxed))?;
            }
        }
        Ok(twin.exec.insert(Handle(template.new_exec()?)).0)
    }
}
