//! Chooses a built-in kernel, its grid and its argument.
//!
//! A geometry is `width` contiguous bytes, repeated along outer axes of
//! `(length, destination stride, source stride)`, with strides in bytes. The axes come innermost
//! first, by ascending positive destination stride. Nothing is empty, and the two views share no byte.

mod names;
#[cfg(test)]
mod tests;
pub mod tiles;

pub use names::{Kernel, Module};

/// The most outer axes that one launch takes, unless it is of tiles.
pub const MAX_RANK: usize = 6;

/// The most bytes in one entry of a batch's list. No more than one block works on an entry.
pub const BATCH_PIECE: usize = 64 << 10;

/// The most units in one entry of a list of boxes.
const BOX_PIECE: u32 = 4096;

// These have the same values in `strided.cuh`.
const THREADS: u32 = 256;
const WARP: u32 = 32;
const ITEMS: u32 = 4;
const ROW_PIECE: u64 = 4096;
pub const VALUE_BYTES: usize = 3584;

/// The bytes that the memory system moves at once.
const SECTOR: usize = 32;

/// Rows of so many bytes gain nothing from tiles, if their units have one or two bytes and if they have more.
const TILED_WIDTH: [usize; 2] = [512, 1024];

/// Longer lines are limited by memory and not by latency, and keep several loads in flight.
const LONGEST_LINE: usize = 1 << 21;

/// An outer axis: length, destination stride and source stride.
pub(super) type Outer = (usize, isize, isize);

/// One kernel launch.
#[derive(Clone, Copy, Debug)]
pub struct Launch<P = Params> {
    pub kernel: Kernel,
    pub grid: [u32; 2],
    pub threads: u32,
    pub shared_bytes: u32,
    /// The kernel's first argument, passed by value.
    pub params: P,
}

/// The argument of most kernels, without padding. `strided.cuh` describes the fields.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Params {
    dst: u64,
    src: u64,
    count: u64,
    extent: [u64; 2],
    pattern: [u8; 16],
    rank: u32,
    sparse: u32,
    log2: u32,
    unused: u32,
    axes: [Axis; MAX_RANK + 1],
}

#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
struct Axis {
    len: u64,
    magic: u64,
    shift: u64,
    dst: i64,
    src: i64,
}

/// Returns the magic and the shift for `n / len == ((n * magic >> bits) + n) >> shift`, which is exact
/// for `n < 1 << (bits - 1)`.
fn division(len: u64, bits: u32) -> (u64, u32) {
    let shift = len.next_power_of_two().trailing_zeros();
    let excess = (1u64 << shift) - len;
    let magic = match bits {
        // A division of 128 bits is a call, and takes several times as long.
        32 if excess < 1 << 32 => (excess << 32) / len,
        _ => ((u128::from(excess) << bits) / u128::from(len)) as u64,
    };
    (magic + 1, shift)
}

impl Launch {
    fn new(kernel: Kernel, dst: u64, src: u64) -> Self {
        let params = Params {
            dst,
            src,
            count: 1,
            ..Params::default()
        };
        Self {
            kernel,
            grid: [1; 2],
            threads: 1,
            shared_bytes: 0,
            params,
        }
    }

    /// Adds an axis outside the others.
    fn push(&mut self, (len, dst, src): Outer) {
        let params = &mut self.params;
        let axis = &mut params.axes[params.rank as usize];
        (axis.len, axis.dst, axis.src) = (len as u64, dst as i64, src as i64);
        params.count *= axis.len;
        params.rank += 1;
    }

    /// Adds `axes`, or an axis of length 1 if there are none: every kernel ends on an outer axis.
    fn push_all(&mut self, axes: impl Iterator<Item = Outer>) {
        let rank = self.params.rank;
        axes.for_each(|axis| self.push(axis));
        if self.params.rank == rank {
            self.push((1, 0, 0));
        }
    }

    /// Prepares the kernel's divisions. It never divides by the outermost axis.
    fn prepare_divisions(&mut self) {
        let bits = if self.kernel.module() == Module::Units {
            32
        } else {
            64
        };
        for axis in &mut self.params.axes[..self.params.rank as usize - 1] {
            let (magic, shift) = division(axis.len, bits);
            (axis.magic, axis.shift) = (magic, shift.into());
        }
    }

    /// Sizes the grid for `threads` in all, in blocks of a power of two from `least` to `most`.
    /// Small jobs get small blocks, so that they reach every multiprocessor.
    fn spread(&mut self, threads: u64, least: u32, most: u32, sms: u32) {
        let mut block = most;
        while block > least && threads < u64::from(block) * u64::from(sms) * 2 {
            block /= 2;
        }
        let blocks = threads.div_ceil(block.into()).max(1);
        let rows = blocks.div_ceil(1 << 30);
        let columns = if rows == 1 {
            blocks
        } else {
            blocks.div_ceil(rows)
        };
        self.grid = [columns as u32, rows as u32];
        self.threads = block;
    }

    /// Gives each thread [`ITEMS`] units of `1 << bits` bytes.
    fn by_units(&mut self, bits: u32, width: usize, axes: &[Outer], sms: u32) {
        let unit = 1 << bits;
        let row = (width >> bits > 1).then_some((width >> bits, unit, unit));
        self.push_all(row.into_iter().chain(axes.iter().copied()));
        self.params.log2 = bits;
        // On an H200, 16-byte units move 3% faster in blocks of 64 than in larger ones.
        let most = if bits == 4 { 64 } else { 128 };
        self.spread(self.params.count.div_ceil(ITEMS.into()), WARP, most, sms);
    }

    /// Gives each warp up to [`ROW_PIECE`] bytes of one row.
    fn by_rows(&mut self, width: usize, axes: &[Outer], sms: u32) {
        self.params.extent[0] = width as u64;
        self.push((width.div_ceil(ROW_PIECE as usize), 0, 0));
        self.push_all(axes.iter().copied());
        self.spread(self.params.count * u64::from(WARP), WARP, THREADS, sms);
    }
}

/// Returns the logarithm of the widest access, up to 16 bytes, that every row is aligned for.
#[inline]
pub(super) fn unit_bits(dst: u64, src: u64, width: usize, axes: &[Outer]) -> u32 {
    let strides = axes.iter().fold(0, |all, axis| all | axis.1 | axis.2);
    (dst | src | width as u64 | strides as u64 | 16).trailing_zeros()
}

/// Returns whether rows are long enough to gain from 16-byte accesses between ragged ends.
/// On an H200 a warp per row catches up at 128 to 192 units, and is 4 times faster at 1,024 bytes.
fn ragged(bits: u32, width: usize) -> bool {
    bits < 3 && width >> bits >= 192
}

/// Returns whether the rows lie in another order in the source.
fn is_rearranged(width: usize, axes: &[Outer]) -> bool {
    let [first, others @ ..] = axes else {
        return false;
    };
    let is_denser = |axis: &Outer| {
        (1..first.2.unsigned_abs().min(SECTOR.max(width) + 1)).contains(&axis.2.unsigned_abs())
    };
    others.iter().any(is_denser)
}

/// The argument of `copy_small_box`.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct SmallBox {
    addresses: [u64; 2],
    strides: [[isize; 2]; 2],
    sizes: [u32; 4],
}

/// The entry of `batch_boxes`: the units of a box from `first` up to its count.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct BoxPiece {
    part: SmallBox,
    first: u64,
}

impl SmallBox {
    /// Describes a copy along two axes, unless it has more than `most` units.
    #[inline(always)]
    fn new(dst: u64, src: u64, width: usize, axes: [Outer; 2], most: usize) -> Option<Self> {
        let (bits, [rows, planes]) = (unit_bits(dst, src, width, &axes), axes);
        let count = (width >> bits) * rows.0 * planes.0;
        (count <= most).then_some(Self {
            addresses: [dst, src],
            strides: [[rows.1, planes.1], [rows.2, planes.2]],
            sizes: [count as u32, (width >> bits) as u32, rows.0 as u32, bits],
        })
    }

    /// Describes a copy that a list of boxes moves about as fast as a launch of its own would.
    pub fn for_list(dst: u64, src: u64, width: usize, axes: &[Outer]) -> Option<Self> {
        let (axes, most) = match *axes {
            [rows] => ([rows, (1, 0, 0)], 1 << 18),
            [rows, planes] if is_rearranged(width, axes) => ([rows, planes], 1 << 14),
            [rows, planes] => ([rows, planes], 1 << 18),
            _ => return None,
        };
        Self::new(dst, src, width, axes, most)
    }

    pub fn pieces(self) -> impl Iterator<Item = BoxPiece> {
        let count = self.sizes[0];
        (0..count).step_by(BOX_PIECE as usize).map(move |first| {
            let mut part = self;
            part.sizes[0] = count.min(first + BOX_PIECE);
            let first = first.into();
            BoxPiece { part, first }
        })
    }
}

/// Plans a copy that is over on the GPU in the time that the host takes to queue the next, if this is one.
#[inline(always)]
pub fn small_box(dst: u64, src: u64, width: usize, axes: &[Outer]) -> Option<Launch<SmallBox>> {
    let params = SmallBox::new(dst, src, width, axes.try_into().ok()?, 1 << 16)?;
    Some(Launch {
        kernel: Kernel::SmallBox,
        grid: [params.sizes[0].div_ceil(THREADS), 1],
        threads: THREADS,
        shared_bytes: 0,
        params,
    })
}

/// Returns the kernel for a strided copy. For tiles, `tiles::plan` may take another of the same module.
pub fn choose(dst: u64, src: u64, width: usize, axes: &[Outer]) -> Kernel {
    let bits = unit_bits(dst, src, width, axes);
    let units = axes.iter().fold(width >> bits, |all, axis| all * axis.0);
    let is_narrow = width < TILED_WIDTH[usize::from(bits >= 2)];
    if axes.len() > MAX_RANK || (units >= 512 && is_narrow && is_rearranged(width, axes)) {
        match bits < 2 && !tiles::can_pack(width, axes) {
            true => Kernel::TILES_WITH_GAPS[bits as usize],
            false => Kernel::TILES[bits as usize],
        }
    } else if ragged(bits, width) {
        Kernel::CopyRows
    } else if let (2 | 3, &[(..LONGEST_LINE, to, from)]) = (bits, axes)
        && width == 1 << bits
        && to.unsigned_abs().max(from.unsigned_abs()) >= 4 * SECTOR
    {
        [Kernel::Line4, Kernel::Line8][bits as usize - 2]
    } else if units >= 1 << 31 {
        Kernel::CopyHuge
    } else {
        Kernel::COPIES[bits as usize]
    }
}

/// Plans a copy by the `kernel` that was chosen, which is not one of tiles, on a device with `sms`
/// multiprocessors.
pub fn copy(kernel: Kernel, dst: u64, src: u64, width: usize, axes: &[Outer], sms: u32) -> Launch {
    let mut launch = Launch::new(kernel, dst, src);
    match kernel {
        Kernel::CopyRows => launch.by_rows(width, axes, sms),
        Kernel::Line4 | Kernel::Line8 => {
            let (len, to, from) = axes[0];
            launch.push(axes[0]);
            launch.params.extent = [to as u64, from as u64];
            launch.spread(len as u64, WARP, THREADS, sms);
        }
        _ => {
            launch.by_units(unit_bits(dst, src, width, axes), width, axes, sms);
            let far_apart = |axis: &Outer| axis.2.unsigned_abs() >= 4 * SECTOR;
            launch.params.sparse = (width <= SECTOR && axes.iter().all(far_apart)).into();
        }
    }
    launch.prepare_divisions();
    launch
}

/// Plans a strided fill. The period of `pattern` is a power of two that divides `dst`, `width` and
/// every destination stride. Source strides are ignored.
pub fn fill(dst: u64, width: usize, axes: &[Outer], pattern: [u8; 16], sms: u32) -> Launch {
    let strides = axes.iter().fold(0, |all, axis| all | axis.1);
    let bits = unit_bits(dst, strides as u64, width, &[]);
    let mut launch = Launch::new(Kernel::Fill, dst, 0);
    launch.params.pattern = pattern;
    if ragged(bits, width) {
        launch.kernel = Kernel::FillRows;
        launch.by_rows(width, axes, sms);
    } else {
        launch.by_units(bits, width, axes, sms);
    }
    launch.prepare_divisions();
    launch
}

/// Plans a fill of every run with the `width` bytes of the kernel's second argument. The source's
/// strides must be 0.
pub fn repeat(dst: u64, width: usize, axes: &[Outer], sms: u32) -> Launch {
    let mut launch = Launch::new(Kernel::Repeat, dst, 0);
    launch.by_units(unit_bits(dst, 4, width, axes), width, axes, sms);
    launch.prepare_divisions();
    launch
}

/// Plans `count` flat copies. `list` is the device address, aligned to 8, of their
/// `[dst, src, bytes]` triples of `u64`, each of at most [`BATCH_PIECE`] bytes.
/// With `in_flight`, only so many threads run that about this many bytes are on their way at once.
pub fn batch(
    list: u64,
    count: usize,
    total_bytes: usize,
    in_flight: Option<usize>,
    sms: u32,
) -> Launch {
    // A warp per entry up to 4 KiB, where it is fastest, and a whole block from 32 KiB.
    let mean = (total_bytes / count.max(1)) as u64;
    let lanes = (mean / 128)
        .clamp(WARP.into(), THREADS.into())
        .next_power_of_two();
    let mut launch = Launch::new(Kernel::Batch, 0, list);
    launch.params.count = count as u64;
    launch.params.log2 = lanes.ilog2();
    let each = mean.clamp(1, lanes * u64::from(ITEMS) * 16);
    let at_once = in_flight.map_or(u64::MAX, |bytes| (bytes as u64).div_ceil(each));
    launch.spread(
        at_once.min(count as u64) * lanes,
        lanes as u32,
        THREADS,
        sms,
    );
    launch.params.extent[0] =
        (count as u64).div_ceil(u64::from(launch.grid[0]) * u64::from(launch.grid[1]));
    launch
}

/// Plans the `count` pieces of boxes at the device address `list`.
pub fn batch_boxes(list: u64, count: usize) -> Launch {
    Launch {
        grid: [count as u32, 1],
        threads: THREADS / 2,
        ..Launch::new(Kernel::BatchBoxes, 0, list)
    }
}
