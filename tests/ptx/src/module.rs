//! A parsed module, its kernels and its variables.

use crate::code::{Code, Op};
use crate::{Fault, Memory, ParseError, parse, run};

/// A parsed PTX module.
#[derive(Debug, Default)]
pub struct Module {
    pub(crate) version: (u32, u32),
    pub(crate) target: u32,
    pub(crate) kernels: Vec<Kernel>,
    pub(crate) globals: Vec<Global>,
}

impl Module {
    /// Parses and decodes PTX text.
    ///
    /// # Errors
    /// If the text is malformed. An instruction that the interpreter lacks fails only when it runs.
    pub fn parse(text: &str) -> Result<Self, ParseError> {
        parse::module(text)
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
    /// Its first bytes. The rest, up to `size`, are zero.
    pub initial: Vec<u8>,
}

/// Where a parameter lies in [`Launch::params`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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
    pub(crate) code: Code,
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

    /// The line and the name of each of its instructions that would be a [`Fault::Unsupported`].
    pub fn unsupported(&self) -> impl Iterator<Item = (u32, &str)> {
        self.code.ops.iter().filter_map(|op| match op {
            Op::Unsupported { line, instruction } => Some((*line, &**instruction)),
            _ => None,
        })
    }

    /// Runs every thread of a launch to its end.
    ///
    /// # Errors
    /// The first fault. What was stored before it stays stored.
    pub fn run(&self, launch: &Launch<'_>, memory: &mut dyn Memory) -> Result<(), Fault> {
        run::launch(self, launch, memory)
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
