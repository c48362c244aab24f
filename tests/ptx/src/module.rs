//! A parsed module, its kernels and its variables.

use std::collections::HashMap;
use std::sync::Arc;

use crate::code::{Op, Routine};
use crate::{Fault, Memory, ParseError, parse, run};

/// A parsed PTX module.
#[derive(Debug, Default)]
pub struct Module {
    pub(crate) version: (u32, u32),
    pub(crate) target: u32,
    pub(crate) kernels: Vec<Kernel>,
    pub(crate) globals: Vec<Global>,
    pub(crate) pointers: Vec<Pointer>,
}

/// Bytes of a global's address that are part of another's initial value.
#[derive(Clone, Debug)]
pub(crate) struct Pointer {
    /// The global that holds it, and where.
    pub holder: usize,
    pub offset: usize,
    /// The global that it points into, and how far.
    pub target: usize,
    pub addend: i64,
    pub bytes: std::ops::Range<usize>,
}

impl Module {
    /// Parses and decodes PTX text.
    ///
    /// # Errors
    /// If the text is malformed. An instruction that the interpreter lacks fails only when it runs.
    pub fn parse(text: &str) -> Result<Self, ParseError> {
        Self::link(&[text])
    }

    /// Parses several texts as one module, in which each can use what the others make `.visible`.
    ///
    /// # Errors
    /// As [`parse`](Self::parse), and if a name that is used has no definition, or has two.
    pub fn link(units: &[&str]) -> Result<Self, ParseError> {
        parse::module(units)
    }

    /// The major and minor number of the `.version` directive.
    pub fn version(&self) -> (u32, u32) {
        self.version
    }

    /// The architecture of the `.target` directive: 52 for `sm_52`.
    pub fn target(&self) -> u32 {
        self.target
    }

    /// The `.entry` functions, in the order of the text.
    pub fn kernels(&self) -> &[Kernel] {
        &self.kernels
    }

    /// The `.global` and `.const` variables, which the caller allocates and initializes.
    pub fn globals(&self) -> &[Global] {
        &self.globals
    }

    /// The first bytes of the global with this index, with the pointers to other globals filled in.
    ///
    /// # Panics
    /// Unless `addresses` has the address of each of [`globals`](Self::globals).
    pub fn initial_bytes(&self, index: usize, addresses: &[u64]) -> Vec<u8> {
        let mut initial = self.globals[index].initial.clone();
        for pointer in self.pointers.iter().filter(|p| p.holder == index) {
            let address = addresses[pointer.target].wrapping_add_signed(pointer.addend);
            initial[pointer.offset..][..pointer.bytes.len()]
                .copy_from_slice(&address.to_le_bytes()[pointer.bytes.clone()]);
        }
        initial
    }
}

/// A module's variable in global or constant memory.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Global {
    /// Its name.
    pub name: String,
    /// Its size in bytes.
    pub size: usize,
    /// Its alignment in bytes.
    pub align: usize,
    /// Its first bytes. The rest, up to `size`, are zero, and so are pointers: see [`Module::initial_bytes`].
    pub initial: Vec<u8>,
}

/// Where a parameter lies in [`Launch::params`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Param {
    /// Its offset in bytes.
    pub offset: usize,
    /// Its size in bytes.
    pub size: usize,
}

/// An `.entry` function.
#[derive(Clone, Debug, Default)]
pub struct Kernel {
    pub(crate) name: String,
    pub(crate) params: Vec<Param>,
    pub(crate) shared_bytes: usize,
    pub(crate) local_bytes: usize,
    pub(crate) max_threads: Option<u32>,
    pub(crate) required_block: Option<[u32; 3]>,
    pub(crate) required_cluster: Option<[u32; 3]>,
    /// The routines of its module, its own among them, and the ones that it can reach.
    pub(crate) routines: Arc<[Routine]>,
    pub(crate) entry: usize,
    pub(crate) reachable: Vec<usize>,
    /// The offset of each static shared variable that it can reach, by the variable's index.
    pub(crate) shared: HashMap<usize, usize>,
    /// Whether it can tell which lanes of a warp run together.
    pub(crate) in_step: bool,
}

impl Kernel {
    /// Its name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its parameters, in order.
    pub fn params(&self) -> &[Param] {
        &self.params
    }

    /// The size of its packed parameters.
    pub fn param_bytes(&self) -> usize {
        self.params.last().map_or(0, |last| last.offset + last.size)
    }

    /// The static shared memory of a block.
    pub fn shared_bytes(&self) -> usize {
        self.shared_bytes
    }

    /// The local memory of a thread.
    pub fn local_bytes(&self) -> usize {
        self.local_bytes
    }

    /// The most threads in a block, from `.maxntid`.
    pub fn max_threads(&self) -> Option<u32> {
        self.max_threads
    }

    /// The block that `.reqntid` asks for.
    pub fn required_block(&self) -> Option<[u32; 3]> {
        self.required_block
    }

    /// The cluster that `.reqnctapercluster` asks for.
    pub fn required_cluster(&self) -> Option<[u32; 3]> {
        self.required_cluster
    }

    /// The line and the name of each instruction, its own or of a function that it calls, that would be a [`Fault::Unsupported`].
    pub fn unsupported(&self) -> impl Iterator<Item = (u32, &str)> {
        let ops = self
            .reachable
            .iter()
            .flat_map(|&index| &self.routines[index].ops);
        ops.filter_map(|op| match op {
            Op::Unsupported { line, instruction } => Some((*line, &**instruction)),
            _ => None,
        })
    }

    /// Runs every thread of a launch to its end.
    ///
    /// # Errors
    /// The first fault. What was stored before it stays stored.
    pub fn run(&self, launch: &Launch<'_>, memory: &mut dyn Memory) -> Result<(), Fault> {
        run::launch(self, launch, false, memory)
    }

    /// As [`run`](Self::run), for a cooperative launch, whose blocks can wait for each other.
    ///
    /// # Errors
    /// The first fault.
    pub fn run_cooperative(
        &self,
        launch: &Launch<'_>,
        memory: &mut dyn Memory,
    ) -> Result<(), Fault> {
        run::launch(self, launch, true, memory)
    }
}

/// The shape and the arguments of one launch.
#[derive(Clone, Copy, Debug)]
pub struct Launch<'a> {
    /// Blocks in the grid.
    pub grid: [u32; 3],
    /// Threads in a block.
    pub block: [u32; 3],
    /// Blocks in a cluster: `[1, 1, 1]` without clusters.
    pub cluster: [u32; 3],
    /// Dynamic shared memory of a block.
    pub dynamic_shared_bytes: usize,
    /// The arguments, packed as [`Kernel::params`] says.
    pub params: &'a [u8],
    /// The address of each of [`Module::globals`], in that order.
    pub globals: &'a [u64],
}
