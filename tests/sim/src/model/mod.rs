//! The state of the simulated driver, and how queued work changes it.

pub(crate) mod array;
pub(crate) mod calls;
pub(crate) mod capture;
pub(crate) mod conditional;
pub(crate) mod context;
pub(crate) mod failure;
pub(crate) mod gap;
pub(crate) mod graph;
pub(crate) mod kernel;
mod leaks;
pub(crate) mod lock;
pub(crate) mod mapping;
pub(crate) mod memory;
pub(crate) mod module;
pub(crate) mod plan;
pub(crate) mod pool;
mod progress;
pub(crate) mod queue;
pub(crate) mod release;
mod replay;
pub(crate) mod settings;
pub(crate) mod shared;
mod space;
pub(crate) mod storage;
pub(crate) mod stream;
pub(crate) mod table;
pub(crate) mod transfer;

use std::collections::BTreeMap;

use crate::control::protocol::Kernel;
use table::{Handle, Table};

/// Everything that the driver knows, behind one lock.
pub(crate) struct State {
    pub settings: settings::Settings,
    pub calls: calls::Calls,
    pub faults: failure::Faults,
    pub gaps: gap::Gaps,
    /// The kernel and the index, if a bad one was the cause of the last `LAUNCH_FAILED`.
    pub bad_index: Option<String>,
    /// Whether this is the child of a process that had called `cuInit`.
    pub log: std::collections::VecDeque<String>,
    pub forked: bool,
    pub ignore_waits: bool,
    pub host_kernels: BTreeMap<String, Kernel>,
    /// Empty until `cuInit`.
    pub devices: Vec<context::Device>,
    /// Only the threads that are not in their initial state.
    pub threads: BTreeMap<u64, context::Thread>,
    pub queue: queue::Queue,
    pub memory: memory::Memory,
    pub captures: BTreeMap<u64, capture::Capture>,
    pub contexts: Table<context::Context>,
    pub partitions: Table<context::Partition>,
    pub streams: Table<stream::Stream>,
    pub events: Table<stream::Event>,
    pub pools: Table<pool::Pool>,
    pub physical: Table<std::sync::Arc<mapping::Physical>>,
    pub arrays: Table<array::Array>,
    /// The array of each level.
    pub mipmaps: Table<Vec<Handle>>,
    /// Whether a context was destroyed with a mipmap in it.
    pub lost_mipmaps: bool,
    pub images: Table<array::Image>,
    pub modules: Table<module::Module>,
    pub functions: Table<module::Function>,
    pub links: Table<module::Link>,
    pub graphs: Table<graph::Graph>,
    /// The graph of each node, and its index there.
    pub nodes: Table<(Handle, usize)>,
    pub executables: Table<replay::Executable>,
    /// With the references that the program has.
    pub user_objects: Table<Vec<std::sync::Arc<graph::UserObject>>>,
}

impl State {
    fn new() -> Self {
        State {
            settings: Default::default(),
            calls: Default::default(),
            gaps: Default::default(),
            bad_index: None,
            faults: Default::default(),
            log: Default::default(),
            forked: false,
            ignore_waits: false,
            host_kernels: BTreeMap::new(),
            devices: Vec::new(),
            threads: BTreeMap::new(),
            queue: queue::Queue::new(),
            memory: Default::default(),
            captures: BTreeMap::new(),
            contexts: Table::new("context", 1),
            partitions: Table::new("green context", 14),
            streams: Table::new("stream", 2),
            events: Table::new("event", 3),
            pools: Table::new("pool", 4),
            physical: Table::new("physical memory", 13),
            arrays: Table::new("array", 5),
            mipmaps: Table::new("mipmapped array", 6),
            lost_mipmaps: false,
            images: Table::new("texture or surface", 7),
            modules: Table::new("module", 8),
            functions: Table::new("function", 9),
            links: Table::new("link state", 15),
            graphs: Table::new("graph", 10),
            nodes: Table::new("graph node", 16),
            executables: Table::new("executable graph", 11),
            user_objects: Table::new("user object", 12),
        }
    }
}
