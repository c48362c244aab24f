//! Chooses a built-in kernel, its grid and its argument. Pure: no driver call and no allocation.
//!
//! A geometry is `width` contiguous bytes, repeated along outer axes of
//! `(length, destination stride, source stride)`, with strides in bytes. The axes come innermost
//! first, by ascending positive destination stride. There are at most [`MAX_RANK`], and nothing is
//! empty. The two views share no byte.

use std::ffi::CStr;

#[cfg(test)]
mod tests;

/// The entry points of `kernels.ptx`, indexed by [`Launch::kernel`].
pub(crate) const NAMES: [&CStr; 19] = [
    c"copy_1",
    c"copy_2",
    c"copy_4",
    c"copy_8",
    c"copy_16",
    c"tile_1",
    c"tile_2",
    c"tile_4",
    c"tile_8",
    c"tile_16",
    c"copy_huge",
    c"copy_rows",
    c"batch",
    c"fill",
    c"fill_rows",
    c"line_4",
    c"line_8",
    c"repeat",
    c"copy_small_box",
];
const COPY: usize = 0;
const TILE: usize = 5;
const COPY_HUGE: usize = 10;
const COPY_ROWS: usize = 11;
const BATCH: usize = 12;
const FILL: usize = 13;
const FILL_ROWS: usize = 14;
const LINE_4: usize = 15;
const REPEAT: usize = 17;
const SMALL_BOX: usize = 18;

/// The most outer axes that one launch takes.
pub(crate) const MAX_RANK: usize = 6;

/// The most bytes in one entry of a batch's list. No more than one block works on an entry.
pub(crate) const BATCH_PIECE: usize = 64 << 10;

// These have the same values in `kernels.cu`.
const THREADS: u32 = 256;
const WARP: u32 = 32;
const ITEMS: u32 = 4;
const TILE_ITEMS: u32 = 8;
const ROW_PIECE: u64 = 4096;
pub(crate) const VALUE_BYTES: usize = 3584;

/// The bytes that the memory system moves at once.
const SECTOR: usize = 32;

/// Longer lines are limited by memory and not by latency, and keep several loads in flight.
const LONGEST_LINE: usize = 1 << 21;

/// An outer axis: length, destination stride and source stride.
pub(super) type Outer = (usize, isize, isize);

/// One kernel launch. It needs no dynamic shared memory.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub(crate) struct Launch<P = Params> {
    /// An index into [`NAMES`].
    pub(crate) kernel: usize,
    pub(crate) grid: [u32; 3],
    pub(crate) block: [u32; 3],
    /// The kernel's first argument, passed by value.
    pub(crate) params: P,
}

/// The argument of every kernel, without padding. `kernels.cu` describes the fields.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub(crate) struct Params {
    dst: u64,
    src: u64,
    count: u64,
    extent: [u64; 2],
    pattern: [u8; 16],
    rank: u32,
    sparse: u32,
    log2: [u32; 2],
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

impl Axis {
    /// Sets up `n / len == ((n * magic >> bits) + n) >> shift`, exact for `n < 1 << (bits - 1)`.
    fn prepare_division(&mut self, bits: u32) {
        self.shift = ceil_log2(self.len).into();
        let excess = (1u64 << self.shift) - self.len;
        self.magic = match bits {
            // A division of 128 bits is a call, and takes several times as long.
            32 if excess < 1 << 32 => (excess << 32) / self.len + 1,
            _ => ((u128::from(excess) << bits) / u128::from(self.len)) as u64 + 1,
        };
    }
}

impl Launch {
    fn new(kernel: usize, dst: u64, src: u64) -> Self {
        let params = Params {
            dst,
            src,
            count: 1,
            ..Params::default()
        };
        Self {
            kernel,
            grid: [1; 3],
            block: [1; 3],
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
        let bits = if self.kernel < TILE { 32 } else { 64 };
        for axis in &mut self.params.axes[..self.params.rank as usize - 1] {
            axis.prepare_division(bits);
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
        self.grid = [columns as u32, rows as u32, 1];
        self.block = [block, 1, 1];
    }

    /// Gives each thread [`ITEMS`] units of `1 << bits` bytes.
    fn by_units(&mut self, bits: u32, width: usize, axes: &[Outer], sms: u32) {
        let unit = 1 << bits;
        let row = (width >> bits > 1).then_some((width >> bits, unit, unit));
        self.push_all(row.into_iter().chain(axes.iter().copied()));
        self.params.log2[0] = bits;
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

    /// Gives each block a tile that spans the innermost axis and axis `across`.
    fn by_tiles(&mut self, axes: &[Outer], across: usize) {
        let (x, y) = (axes[0], axes[across]);
        // As square as the lengths allow, and no side longer than the block.
        let (area, longest) = ((THREADS * TILE_ITEMS).ilog2(), THREADS.ilog2());
        let x_bits = ceil_log2(x.0 as u64).min(
            area.div_ceil(2)
                .max(area.saturating_sub(ceil_log2(y.0 as u64))),
        );
        let x_bits = x_bits.clamp(area - longest, longest);
        let y_bits = area - x_bits;
        self.params.extent = [x.0 as u64, y.0 as u64];
        self.params.log2 = [x_bits, y_bits];
        self.push((x.0.div_ceil(1 << x_bits), x.1, x.2));
        self.push((y.0.div_ceil(1 << y_bits), y.1, y.2));
        self.push_all(axes[1..across].iter().chain(&axes[across + 1..]).copied());
        self.spread(self.params.count * u64::from(THREADS), THREADS, THREADS, 0);
    }
}

fn ceil_log2(n: u64) -> u32 {
    n.next_power_of_two().trailing_zeros()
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

/// Returns the axis along which the source is densest, if tiles over it would pay.
fn tile_axis(width: usize, axes: &[Outer]) -> Option<usize> {
    let moving = axes.iter().enumerate().filter(|(_, axis)| axis.2 != 0);
    let (across, y) = moving.min_by_key(|(_, axis)| axis.2.unsigned_abs())?;
    let x = axes[0];
    let shares_sectors = across != 0 && x.2 != 0 && y.2.unsigned_abs() <= SECTOR;
    // A tile's sides are at least 8. Splitting pairs of bytes in tiles takes twice as long.
    let full_enough = x.0 >= 8 && (y.0 >= 6 || y.0 * width >= 12);
    (shares_sectors && full_enough && x.0 * y.0 >= 512).then_some(across)
}

/// The argument of `copy_small_box`.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub(crate) struct SmallBox {
    addresses: [u64; 2],
    strides: [[isize; 2]; 2],
    sizes: [u32; 4],
}

/// Plans a copy that is over on the GPU in the time that the host takes to queue the next, if this is one.
#[inline(always)]
pub(crate) fn small_box(
    dst: u64,
    src: u64,
    width: usize,
    axes: &[Outer],
) -> Option<Launch<SmallBox>> {
    let &[rows, planes] = axes else { return None };
    let bits = unit_bits(dst, src, width, &[rows, planes]);
    let count = (width >> bits) * rows.0 * planes.0;
    (count <= 1 << 16).then(|| Launch {
        kernel: SMALL_BOX,
        grid: [(count as u32).div_ceil(THREADS), 1, 1],
        block: [THREADS, 1, 1],
        params: SmallBox {
            addresses: [dst, src],
            strides: [[rows.1, planes.1], [rows.2, planes.2]],
            sizes: [count as u32, (width >> bits) as u32, rows.0 as u32, bits],
        },
    })
}

/// Plans a strided copy on a device with `sms` multiprocessors.
pub(crate) fn copy(dst: u64, src: u64, width: usize, axes: &[Outer], sms: u32) -> Launch {
    let bits = unit_bits(dst, src, width, axes);
    let mut launch = Launch::new(COPY + bits as usize, dst, src);
    if ragged(bits, width) {
        launch.kernel = COPY_ROWS;
        launch.by_rows(width, axes, sms);
    } else if let (2 | 3, &[(len @ ..LONGEST_LINE, to, from)]) = (bits, axes)
        && width == 1 << bits
        && to.unsigned_abs().max(from.unsigned_abs()) >= 4 * SECTOR
    {
        launch.kernel = LINE_4 + bits as usize - 2;
        launch.push(axes[0]);
        launch.params.extent = [to as u64, from as u64];
        launch.spread(len as u64, WARP, THREADS, sms);
    } else if let Some(across) = (width == 1 << bits)
        .then(|| tile_axis(width, axes))
        .flatten()
    {
        launch.kernel = TILE + bits as usize;
        launch.by_tiles(axes, across);
    } else {
        launch.by_units(bits, width, axes, sms);
        let far_apart = |axis: &Outer| axis.2.unsigned_abs() >= 4 * SECTOR;
        launch.params.sparse = (width <= SECTOR && axes.iter().all(far_apart)).into();
        if launch.params.count >= 1 << 31 {
            launch.kernel = COPY_HUGE;
        }
    }
    launch.prepare_divisions();
    launch
}

/// Plans a strided fill. The period of `pattern` is a power of two that divides `dst`, `width` and
/// every destination stride. Source strides are ignored.
pub(crate) fn fill(dst: u64, width: usize, axes: &[Outer], pattern: [u8; 16], sms: u32) -> Launch {
    let strides = axes.iter().fold(0, |all, axis| all | axis.1);
    let bits = unit_bits(dst, strides as u64, width, &[]);
    let mut launch = Launch::new(FILL, dst, 0);
    launch.params.pattern = pattern;
    if ragged(bits, width) {
        launch.kernel = FILL_ROWS;
        launch.by_rows(width, axes, sms);
    } else {
        launch.by_units(bits, width, axes, sms);
    }
    launch.prepare_divisions();
    launch
}

/// Plans a fill of every run with the `width` bytes of the kernel's second argument. The source's
/// strides must be 0.
pub(crate) fn repeat(dst: u64, width: usize, axes: &[Outer], sms: u32) -> Launch {
    let mut launch = Launch::new(REPEAT, dst, 0);
    launch.by_units(unit_bits(dst, 4, width, axes), width, axes, sms);
    launch.prepare_divisions();
    launch
}

/// Plans `count` flat copies. `list` is the device address, aligned to 8, of their
/// `[dst, src, bytes]` triples of `u64`, each of at most [`BATCH_PIECE`] bytes.
/// With `in_flight`, only so many threads run that about this many bytes are on their way at once.
pub(crate) fn batch(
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
    let mut launch = Launch::new(BATCH, 0, list);
    launch.params.count = count as u64;
    launch.params.log2[0] = lanes.ilog2();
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
