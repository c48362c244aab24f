//! The decoded form of a module: for each function, a flat array of operations on a file of 64-bit registers.
//!
//! The bits of a register above its type are arbitrary, so each operation truncates what it reads.
//! Literals live in registers too, which leaves one kind of operand.

use crate::Param;

/// An index into a thread's registers.
pub type Reg = u32;

/// A function of up to three registers, chosen for its type when the instruction is decoded.
pub type Function = fn(u64, u64, u64) -> u64;

/// What a lane gets from a warp-wide instruction, given each lane's value, the mask of the lanes that took
/// part, and an argument of its own.
pub type WarpFunction = fn(&[u64; 32], u32, u64) -> u64;

/// The register that holds where the current call's frame begins in local memory.
pub const FRAME: Reg = 0;

/// A decoded kernel or device function.
#[derive(Clone, Debug, Default)]
pub struct Routine {
    pub is_kernel: bool,
    pub ops: Vec<Op>,
    /// What each register holds when a call begins.
    pub registers: Vec<Initial>,
    /// Its local variables, its parameters, and the arguments of the calls that it makes.
    pub frame: Extent,
    pub signature: Signature,
    /// For each operation, how far a lane has come there. It is empty unless lanes run in step.
    pub places: Vec<u32>,
}

/// The size and the alignment of a piece of memory.
#[derive(Clone, Copy, Debug, Default)]
pub struct Extent {
    pub size: usize,
    pub align: usize,
}

impl Extent {
    /// Makes room for `part` at the end.
    pub fn append(&mut self, part: Self) -> Param {
        let offset = self.size.next_multiple_of(part.align.max(1));
        self.size = offset + part.size;
        self.align = self.align.max(part.align);
        Param {
            offset,
            size: part.size,
        }
    }
}

/// Where the arguments and the results of a call lie, in the caller's frame or in the callee's.
#[derive(Clone, Debug, Default)]
pub struct Signature {
    pub arguments: Vec<Param>,
    pub results: Vec<Param>,
}

/// A value that is known once the launch is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Initial {
    Value(u64),
    /// The address of the module's global with this index.
    Global(usize),
    /// The address of the module's shared variable with this index.
    Shared(usize),
    /// The address of the module's routine with this index.
    Routine(usize),
    /// The value at this offset in the parameters.
    Param(usize, Type),
}

/// What a pointer to the routine with this index holds.
pub fn routine_address(index: usize) -> u64 {
    Space::Code.window() + index as u64
}

/// One step of a thread.
#[derive(Clone, Debug)]
pub enum Op {
    Move {
        dst: Reg,
        src: Reg,
    },
    Compute {
        function: Function,
        dst: Reg,
        src: [Reg; 3],
    },
    Special {
        dst: Reg,
        which: Special,
        axis: usize,
    },
    /// Jumps if the predicate is `when`.
    Branch {
        predicate: Reg,
        when: bool,
        target: usize,
    },
    Load {
        at: Address,
        ty: Type,
        dst: Box<[Reg]>,
    },
    Store {
        at: Address,
        ty: Type,
        src: Box<[Reg]>,
    },
    /// Stores `function(old, src[0], src[1])`, and puts `old` in `dst`.
    Atomic {
        at: Address,
        ty: Type,
        function: Function,
        dst: Reg,
        src: [Reg; 2],
    },
    /// Calls the routine whose address is in `target`.
    Call {
        target: Reg,
        signature: Box<Signature>,
    },
    /// Leaves a device function, or ends the thread in a kernel.
    Return,
    /// Arrives at a barrier of the block for `threads` threads, or for all if that is zero.
    ///
    /// `dst` gets the number of threads that voted true, and above bit 32 the number that voted false.
    Barrier {
        id: Reg,
        threads: Reg,
        vote: Reg,
        waits: bool,
        dst: Reg,
    },
    ClusterArrive,
    ClusterWait,
    /// Waits for the lanes in `mask`, which then compute `dst` from each other's `value`.
    Warp {
        mask: Reg,
        value: Reg,
        argument: Reg,
        function: WarpFunction,
        dst: Reg,
    },
    /// Lets the lanes that are behind catch up, and puts the mask of those that are here in `dst`.
    Converge {
        dst: Reg,
    },
    /// The head of a loop whose lanes run in step. One that comes round again has reached the place `end`.
    Loop {
        end: u32,
    },
    /// Marks what may be part of a wait for another thread, so that the others get a turn.
    Poll,
    Service(Box<ServiceOp>),
    Image(Box<ImageOp>),
    Exit,
    Trap,
    Unsupported {
        line: u32,
        instruction: Box<str>,
    },
}

/// A memory operand.
#[derive(Clone, Copy, Debug)]
pub struct Address {
    pub space: Space,
    pub base: Reg,
    pub offset: i32,
}

/// A state space. Constant memory counts as global.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Space {
    Generic,
    Global,
    Shared,
    Local,
    Param,
    /// The workspace of a cooperative launch.
    Grid,
    Code,
}

/// In a shared address, the bits from this one on are 0 for the thread's own block, or a rank in the cluster plus 1.
pub const BLOCK_SHIFT: u32 = 24;

/// Where the shared memory that the driver reserves for each block begins.
pub const RESERVED_SHARED: usize = 1 << (BLOCK_SHIFT - 1);

impl Space {
    /// The space that a generic address points into.
    #[inline]
    pub fn of(address: u64) -> Self {
        if address < Self::Shared.window() {
            return Self::Global;
        }
        [Self::Shared, Self::Local, Self::Param]
            .into_iter()
            .find(|space| space.window() >> 32 == address >> 32)
            .unwrap_or(Self::Global)
    }

    /// What turns an address in this space into a generic one. No allocation lies this high.
    pub const fn window(self) -> u64 {
        match self {
            Self::Generic | Self::Global => 0,
            Self::Shared => 0xffff_ff01 << 32,
            Self::Local => 0xffff_ff02 << 32,
            Self::Param => 0xffff_ff03 << 32,
            Self::Grid => 0xffff_ff04 << 32,
            Self::Code => 0xffff_ff05 << 32,
        }
    }
}

/// An operand's type. Untyped bits count as unsigned.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Type {
    Pred,
    U8,
    U16,
    U32,
    U64,
    S8,
    S16,
    S32,
    S64,
    F32,
    F64,
}

impl Type {
    /// Reads a name such as `u32`.
    pub fn named(name: &str) -> Option<Self> {
        Some(match name {
            "pred" => Self::Pred,
            "u8" | "b8" => Self::U8,
            "u16" | "b16" => Self::U16,
            "u32" | "b32" => Self::U32,
            "u64" | "b64" => Self::U64,
            "s8" => Self::S8,
            "s16" => Self::S16,
            "s32" => Self::S32,
            "s64" => Self::S64,
            "f32" => Self::F32,
            "f64" => Self::F64,
            _ => return None,
        })
    }

    pub fn bytes(self) -> usize {
        match self {
            Self::Pred | Self::U8 | Self::S8 => 1,
            Self::U16 | Self::S16 => 2,
            Self::U32 | Self::S32 | Self::F32 => 4,
            Self::U64 | Self::S64 | Self::F64 => 8,
        }
    }

    pub fn is_signed(self) -> bool {
        matches!(self, Self::S8 | Self::S16 | Self::S32 | Self::S64)
    }

    pub fn is_float(self) -> bool {
        matches!(self, Self::F32 | Self::F64)
    }

    /// Reads a value from the start of `bytes`, and extends it to fill a register.
    #[inline]
    pub fn read(self, bytes: &[u8]) -> u64 {
        fn first<const N: usize>(bytes: &[u8]) -> [u8; N] {
            *bytes.first_chunk().expect("the caller gives a whole value")
        }
        match self {
            Self::Pred | Self::U8 => bytes[0].into(),
            Self::U16 => u16::from_le_bytes(first(bytes)).into(),
            Self::U32 | Self::F32 => u32::from_le_bytes(first(bytes)).into(),
            Self::U64 | Self::S64 | Self::F64 => u64::from_le_bytes(first(bytes)),
            Self::S8 => bytes[0] as i8 as u64,
            Self::S16 => i16::from_le_bytes(first(bytes)) as u64,
            Self::S32 => i32::from_le_bytes(first(bytes)) as u64,
        }
    }
}

/// A read-only register such as `%tid.x`.
#[derive(Clone, Copy, Debug)]
pub enum Special {
    Thread,
    BlockSize,
    Block,
    GridSize,
    Lane,
    Warp,
    Cluster,
    Clusters,
    BlockInCluster,
    ClusterSize,
    RankInCluster,
    BlocksInCluster,
    DynamicSharedBytes,
    SharedBytes,
    Clock,
    /// The address of the workspace, or zero if the launch is not cooperative.
    Workspace,
}

/// An operation that is too rare or too long for the interpreter's loop.
#[derive(Clone, Debug)]
pub struct ServiceOp {
    pub service: Service,
    pub dst: Reg,
    pub operands: Vec<Reg>,
    /// The instruction, for the error if it turns out to need something that is not simulated.
    pub line: u32,
    pub instruction: Box<str>,
}

/// What a [`ServiceOp`] does, and with which operands. Addresses are generic.
#[derive(Clone, Copy, Debug)]
pub enum Service {
    /// The format and the packed values.
    Print,
    /// The condition's text, the file, the line and the function.
    Assert,
    /// The index and the length.
    BadIndex,
    /// The size.
    Malloc,
    /// The address.
    Free,
    /// The handle and the value.
    SetConditional,
    AwaitPreviousKernel,
    /// The size and the alignment.
    Alloca,
    /// The destination, the source, the size, and how much of it is read. The rest becomes zero.
    CopyAsync,
    CommitCopies,
    /// How many of the latest groups may stay unfinished.
    AwaitGroups,
    AwaitCopies,
    /// The destination, the source and the size, which is also the result.
    CopyBulk,
    /// The tile in shared memory, the tensor map, and the coordinates. The result is the tile's size.
    CopyTile {
        store: bool,
    },
}

/// An access to a texture or a surface.
#[derive(Clone, Debug)]
pub struct ImageOp {
    pub access: ImageAccess,
    pub handle: Reg,
    /// One for each axis, without the layer.
    pub coordinates: Vec<Reg>,
    pub layer: Option<Reg>,
    /// The registers that are loaded or stored.
    pub values: Vec<Reg>,
}

/// What an [`ImageOp`] does.
#[derive(Clone, Copy, Debug)]
pub enum ImageAccess {
    Texture {
        integer_coordinates: bool,
        level: Option<Reg>,
    },
    Surface {
        store: bool,
        ty: Type,
        outside: Outside,
    },
}

/// What an access outside a surface does.
#[derive(Clone, Copy, Debug)]
pub enum Outside {
    Trap,
    Clamp,
    Zero,
}
