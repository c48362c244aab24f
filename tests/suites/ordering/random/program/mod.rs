//! One random program, run on the driver and on the model in step.

mod graphs;

use super::choose::{Chooser, Limits};
use super::op::{Memories, Model, Op};
use super::part::{CUBE, Memory, Part, VOLUME, random_shape, with_part};
use super::{Site, site_of};
use crate::common::block_on;
use crate::rig::{Lender, host_read, host_write};
use anyhow::{Context as _, Result};
use cuda_safe::{GraphPool, SharedBuffer, Stream};
use cuda_safe_tests::Rng;
use graphs::Captured;

const STEPS: usize = 150;
const MEMORIES: usize = 6;

enum Kind {
    Owned,
    Borrowed { _lender: Lender },
    Legacy,
    PerThread,
}

pub struct Program<'a> {
    rng: Rng,
    sites: &'a [Site],
    graphs: Vec<Captured>,
    pool: GraphPool,
    // In this order, so that a borrowed stream is dropped before its lender.
    streams: Vec<Stream>,
    kinds: Vec<Kind>,
    memories: Memories,
    /// The parts of the last arena that are not memories yet.
    unused: Vec<SharedBuffer<u32>>,
    model: Model,
    /// The reads that gave other values than the model's.
    wrong: Vec<Part>,
}

impl<'a> Program<'a> {
    /// Runs the program of `seed`, and returns the parts that it read wrong values from.
    pub fn run(seed: u64, sites: &'a [Site], streams: usize, graphs: bool) -> Result<Vec<Part>> {
        let mut this = Self {
            rng: Rng::with_seed(seed),
            sites,
            graphs: Vec::new(),
            pool: GraphPool::new(),
            streams: Vec::new(),
            kinds: Vec::new(),
            memories: Memories::new(),
            unused: Vec::new(),
            model: Model::default(),
            wrong: Vec::new(),
        };
        (0..streams).try_for_each(|_| this.add_stream())?;
        (0..MEMORIES).try_for_each(|_| this.add_memory())?;
        for step in 0..STEPS {
            this.step(graphs)
                .with_context(|| format!("at step {step}"))?;
        }
        for memory in this.memories.keys().copied().collect::<Vec<_>>() {
            this.download(Part::whole(memory))?;
        }
        Ok(this.wrong)
    }

    fn step(&mut self, graphs: bool) -> Result<()> {
        match self.rng.u8(..100) {
            0..3 => self.replace_memory()?,
            3..5 => {
                let index = self.any_stream();
                drop((self.streams.remove(index), self.kinds.remove(index)));
                self.add_stream()?;
            }
            5..9 | 33..36 => self.use_guard()?,
            9..11 => {
                let part = self.any_part();
                self.download(part)?;
            }
            11..13 => self.upload()?,
            13 => self.blocking_copy()?,
            14 => {
                let index = self.any_stream();
                self.streams[index].synchronize()?;
            }
            15..17 => {
                let (waiter, other) = (self.any_stream(), self.any_stream());
                self.streams[waiter].wait(&self.streams[other].record_event()?)?;
            }
            17..21 if graphs => self.capture()?,
            36..40 if !self.graphs.is_empty() => self.update()?,
            21..33 if !self.graphs.is_empty() => self.replay()?,
            _ => self.queue()?,
        }
        Ok(())
    }

    fn choose(&mut self) -> Chooser<'_> {
        Chooser::new(&mut self.rng, &self.memories)
    }

    fn any_stream(&mut self) -> usize {
        self.rng.usize(..self.streams.len())
    }

    fn any_part(&mut self) -> Part {
        let (shape, memory) = (
            random_shape(&mut self.rng),
            self.choose().memory(true, None),
        );
        self.choose().part(memory, shape)
    }

    fn values(&mut self, len: usize) -> Vec<u32> {
        (0..len).map(|_| self.rng.u32(..)).collect()
    }

    fn add_stream(&mut self) -> Result<()> {
        let context = self.sites[self.rng.usize(..self.sites.len())].rig.context();
        let (stream, kind) = match self.rng.u8(..10) {
            0 => (context.legacy_stream()?, Kind::Legacy),
            1 => (context.per_thread_stream()?, Kind::PerThread),
            2 => Lender::lend(context)
                .map(|(stream, _lender)| (stream, Kind::Borrowed { _lender }))?,
            3..6 => {
                let priority = self.rng.i32(context.stream_priorities()?);
                (context.new_stream_with_priority(priority)?, Kind::Owned)
            }
            _ => (context.new_stream()?, Kind::Owned),
        };
        self.streams.push(stream);
        self.kinds.push(kind);
        Ok(())
    }

    fn add_memory(&mut self) -> Result<()> {
        let (index, mut values) = (self.any_stream(), vec![0; VOLUME]);
        let arrays = self
            .memories
            .values()
            .filter(|memory| memory.is_array())
            .count();
        let kind = self.rng.u8(..12);
        if kind < 2 {
            values = self.values(VOLUME);
        }
        let stream = &self.streams[index];
        let memory = match kind {
            0 | 1 => Memory::Device(stream.upload(&values)?),
            2 => Memory::Device(stream.zeroed_plain(VOLUME)?),
            3 | 4 => Memory::Pinned(stream.context().zeroed_pinned(VOLUME)?),
            5 if arrays < 2 => Memory::Array(stream.zeroed_array(CUBE)?),
            6..10 => {
                if self.unused.is_empty() {
                    let arena = match kind {
                        6 | 7 => stream.zeroed(3 * VOLUME)?.into_shared(),
                        _ => stream.context().zeroed_pinned(3 * VOLUME)?.into_shared(),
                    };
                    let part = |index| arena.slice(index * VOLUME..(index + 1) * VOLUME);
                    self.unused = vec![part(0)?, part(2)?, part(1)?];
                }
                Memory::Shared(self.unused.pop().expect("it has just been filled"))
            }
            _ => Memory::Device(stream.zeroed(VOLUME)?),
        };
        self.memories.insert(self.model.add(values), memory);
        Ok(())
    }

    fn replace_memory(&mut self) -> Result<()> {
        let memory = self.choose().memory(true, None);
        self.memories.remove(&memory);
        self.add_memory()
    }

    fn queue(&mut self) -> Result<()> {
        let index = self.any_stream();
        let limits = match self.kinds[index] {
            Kind::Legacy => Limits::Legacy,
            _ => Limits::None,
        };
        let op = self.choose().op(limits);
        let stream = &self.streams[index];
        let mut queue = || op.queue(site_of(self.sites, stream), stream, &mut self.memories);
        let queued = match self.kinds[index] {
            // There its handle means another stream.
            Kind::PerThread if self.rng.bool() => {
                std::thread::scope(|scope| scope.spawn(queue).join().expect("it does not panic"))
            }
            _ => queue(),
        };
        self.model.apply(&op);
        queued.with_context(|| format!("{op:?} on {stream:?}"))
    }

    fn check(&mut self, part: Part, found: &[u32]) {
        if found != self.model.read(&part) {
            self.wrong.push(part);
        }
    }

    fn download(&mut self, part: Part) -> Result<()> {
        let index = self.any_stream();
        let found = self.memories[&part.memory].download(&self.streams[index], &part);
        self.check(
            part,
            &found.with_context(|| format!("a download of {part:?}"))?,
        );
        Ok(())
    }

    fn upload(&mut self) -> Result<()> {
        let (index, part) = (self.any_stream(), self.any_part());
        let values = self.values(part.shape.iter().product());
        let memory = self.memories.get_mut(&part.memory).expect("it is alive");
        with_part!(to = memory, &part, view_mut or texels_mut => self.streams[index].copy(to, &values))
            .with_context(|| format!("an upload to {part:?}"))?;
        self.model.write(&part, values);
        Ok(())
    }

    fn blocking_copy(&mut self) -> Result<()> {
        let shape = random_shape(&mut self.rng);
        let (dst, src) = self.choose().pair(shape, true);
        let mut written = self.memories.remove(&dst.memory).expect("it is alive");
        with_part!(to = written, &dst, view_mut or texels_mut => {
            with_part!(from = self.memories[&src.memory], &src, view or texels => { to }.copy_from(from))
        })
        .with_context(|| format!("a blocking copy to {dst:?} from {src:?}"))?;
        self.memories.insert(dst.memory, written);
        self.model.apply(&Op::Copy(dst, src, None));
        Ok(())
    }

    fn use_guard(&mut self) -> Result<()> {
        let pinned = |(&id, memory): (&usize, &mut Memory)| memory.pinned().map(|_| id);
        let ids = Vec::from_iter(self.memories.iter_mut().filter_map(pinned));
        let Some(id) = self.rng.choice(ids) else {
            return Ok(());
        };
        let start = self.rng.usize(..VOLUME) * self.rng.usize(..2);
        let range = start..self.rng.usize(start..=2 * VOLUME).min(VOLUME);
        let (values, form) = (self.values(range.len()), self.rng.u8(..6));
        let memory = self.memories.get_mut(&id).and_then(Memory::pinned);
        let region = memory
            .expect("it was chosen for being pinned")
            .slice(range.clone())?;
        if form < 3 {
            let guard = match form {
                0 => Some(region.as_region().read()?),
                1 => Some(block_on(region.as_region().read_async())?),
                _ => region.as_region().try_read()?,
            };
            if guard.is_some_and(|guard| *host_read(&guard) != self.model.0[id][range]) {
                self.wrong.push(Part::whole(id));
            }
            return Ok(());
        }
        let guard = match form {
            3 => Some(region.write()?),
            4 => Some(block_on(region.write_async())?),
            _ => region.try_write()?,
        };
        if let Some(mut guard) = guard {
            host_write(&mut guard).copy_from_slice(&values);
            self.model.0[id][range].copy_from_slice(&values);
        }
        Ok(())
    }
}
