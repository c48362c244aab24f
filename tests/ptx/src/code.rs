//! The decoded form of a kernel: a flat array of operations on a file of 64-bit registers.
//!
//! The bits of a register above its type are arbitrary, so each operation truncates what it reads.
//! Literals live in registers too, which leaves one kind of operand.

/// An index into a thread's registers.
pub type Reg = u32;

/// A function of up to three registers, chosen for its type when the instruction is decoded.
pub type Function = fn(u64, u64, u64) -> u64;

/// A decoded kernel.
#[derive(Clone, Debug, Default)]
pub struct Code {
    pub ops: Vec<Op>,
    /// What each register holds when a launch begins.
    pub registers: Vec<Initial>,
}

/// A value that is known once the launch is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Initial {
    Value(u64),
    /// The address of the module's global with this index.
    Global(usize),
    /// The value at this offset in the parameters.
    Param(usize, Type),
    /// The address of dynamic shared memory.
    DynamicShared,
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
    BlockBarrier,
    /// Waits for the lanes in `mask`, which then see each other's `value`.
    WarpBarrier {
        mask: Reg,
        value: Reg,
    },
    /// Reads the value that a lane brought to the last warp barrier.
    ReadLane {
        dst: Reg,
        lane: Reg,
    },
    /// Sets a bit for each lane that brought a true predicate to the last warp barrier.
    Ballot {
        dst: Reg,
    },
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
}

impl Space {
    /// What turns an address in this space into a generic one. No allocation lies this high.
    pub const fn window(self) -> u64 {
        match self {
            Self::Generic | Self::Global => 0,
            Self::Shared => 0xffff_ff01 << 32,
            Self::Local => 0xffff_ff02 << 32,
            Self::Param => 0xffff_ff03 << 32,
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
    Clock,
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
