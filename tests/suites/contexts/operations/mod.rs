//! The public operations, for the fault sweep. Each can be repeated with the same result.

mod launches;
mod queries;

pub use launches::LAUNCHES;
pub use queries::QUERIES;

use cuda_safe::{
    Arg, Context, CopyBatch, CopyOptions, Destination, Device, DeviceBuffer, DynViewMut, Engine,
    Graph, GraphPool, Indirect, LaunchConfig, Layout, Limit, Partial, PinnedBuffer, Refused,
    Result, Source, SourceOrder, Stream, TensorMapOptions, TextureOptions, View, ViewMut,
};
use cuda_safe_tests::driver_is_at_least;
use cuda_sys::CUfunction_attribute;

use super::support::{PTX, block_on, site};
use crate::common::{Gpu, attribute_calls, graph_of, graph_over, host_read};

const LEN: usize = 16;
const INPUT: [u32; LEN] = [1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16];

/// Memory with unfinished work on other streams than `here`'s, so that each operation has to wait.
pub struct Scene {
    pub here: Gpu,
    /// In another context of the same GPU.
    near: Stream,
    src: DeviceBuffer<u32>,
    dst: DeviceBuffer<u32>,
    pinned: PinnedBuffer<u32>,
    pub host: [u32; LEN],
    /// Filled on `here`'s stream before the operation, and touched by none.
    witnesses: [PinnedBuffer<u32>; 2],
}

impl Scene {
    pub fn new(context: Context, second: Context) -> Result<Self> {
        let (earlier, near) = (context.new_stream()?, second.new_stream()?);
        let (mut pinned, mut dst) = (context.zeroed_pinned(LEN)?, earlier.zeroed(LEN)?);
        pinned.write()?.copy_from_slice(&INPUT);
        near.fill(&mut dst, 99)?;
        let mut witnesses = [context.zeroed_pinned(LEN)?, context.zeroed_pinned(LEN)?];
        let (src, here) = (earlier.upload(&pinned)?, site(context)?);
        (witnesses.iter_mut()).try_for_each(|witness| here.stream.fill(witness, 7))?;
        Ok(Self {
            src,
            here,
            witnesses,
            near,
            dst,
            pinned,
            host: [0; LEN],
        })
    }

    /// Checks that the work from before the operation is waited for: by a guard, by `synchronize`, and
    /// by another stream. The simulator reports a race if it is not.
    pub fn check_earlier_work(&self) -> Result<()> {
        assert_eq!(host_read(&self.witnesses[0].read()?), [7; LEN]);
        self.here.stream.synchronize()?;
        assert_eq!(host_read(&self.witnesses[1].read()?), [7; LEN]);
        let other = self.here.context.new_stream()?;
        assert_eq!(other.download(&self.src)?, INPUT);
        other.download(&self.dst)?;
        host_read(&self.pinned.read()?);
        Ok(())
    }

    /// Returns all that an operation may write.
    pub fn contents(&self) -> Result<[Vec<u32>; 3]> {
        Ok([
            self.near.download(&self.dst)?,
            self.pinned.read()?.to_vec(),
            self.host.to_vec(),
        ])
    }
}

pub type Operation = fn(&mut Scene) -> Result<()>;

/// Makes the context set up all that it keeps: a pool, streams, kernels, lists and staging buffers.
pub fn use_what_a_context_keeps(scene: &mut Scene) -> Result<()> {
    staged(scene)?;
    scene.dst.region_mut(..)?.fill(1)?;
    batch(scene, CopyBatch::new(), 4)
}

/// Copies, and checks that the copy is one for `engine`.
macro_rules! copy_by {
    ($engine:ident, $stream:expr, $dst:expr, $src:expr) => {{
        assert_eq!($stream.copy_engine($dst, $src, None)?, Engine::$engine);
        $stream.copy($dst, $src)
    }};
}

fn far() -> Result<Stream> {
    Device::get(1)?.primary_context()?.new_stream()
}

fn corner(buffer: &DeviceBuffer<u32>) -> Result<View<'_, u32, 2>> {
    buffer.view([4, 4])?.slice((1.., 2..))
}

fn corner_mut(buffer: &mut DeviceBuffer<u32>) -> Result<ViewMut<'_, u32, 2>> {
    buffer.view_mut([4, 4])?.slice((..3, ..2))
}

fn staged(s: &mut Scene) -> Result<()> {
    // Rows that would take the driver 80 calls.
    let layout = Layout::strided([5, 4, 4, 4, 4, 16], [4607, 1151, 287, 71, 17, 1]);
    let (mut host, stream) = (vec![7u32; 25_000], &s.here.stream);
    let mut buffer = stream.zeroed::<u32>(5 << 12)?;
    copy_by!(
        Staged,
        stream,
        &mut buffer,
        View::from_slice(&host, layout)?
    )?;
    stream.copy(buffer.region_mut(..LEN / 2)?, s.src.region(..LEN / 2)?)?;
    copy_by!(
        Staged,
        stream,
        ViewMut::from_slice(&mut host, layout)?,
        &buffer
    )?;
    s.host.copy_from_slice(&host[..LEN]);
    Ok(())
}

fn batch(s: &mut Scene, batch: CopyBatch<'static>, copies: usize) -> Result<()> {
    let (cells, mut batch) = (s.dst.view_mut([LEN])?.into_cell()?, batch);
    for at in (0..LEN).step_by(LEN / copies) {
        batch.push(cells.slice(at..at + 2)?, s.src.region(at + 1..at + 3)?)?;
    }
    s.here.stream.copy_batch(&batch)
}

fn with_order<T>(
    stream: &Stream,
    dst: impl Destination<T>,
    src: impl Source<T>,
    order: SourceOrder,
) -> Result<()> {
    let is_refused = order == SourceOrder::DuringCall && !driver_is_at_least(12, 8);
    let order = if is_refused {
        SourceOrder::Stream
    } else {
        order
    };
    stream.copy_with(dst, src, CopyOptions::driver_only().source_order(order))
}

pub const COPIES: &[(&str, Operation)] = &[
    ("flat", |s| {
        copy_by!(Driver, s.here.stream, &mut s.dst, &s.src)
    }),
    ("growing and shrinking", |s| {
        let (stream, page) = (&s.here.stream, 1 << 19);
        let mut buffer = stream.zeroed_growable::<u32>(page, 3 * page)?;
        buffer.grow(stream, 2 * page)?;
        stream.copy(buffer.region_mut(page - LEN / 2..page + LEN / 2)?, &s.src)?;
        buffer.shrink(page)?;
        buffer.grow(stream, page + LEN / 2)?;
        stream.copy(&mut s.dst, buffer.region(page - LEN / 2..)?)
    }),
    ("pinning and unpinning", |s| {
        let mut pinned = s
            .here
            .context
            .pin(vec![0; LEN])
            .map_err(Refused::into_error)?;
        let copied = s.here.stream.copy(&mut pinned, &s.src);
        // A failure hands the buffer back, and the second try meets none.
        let values: Vec<u32> = pinned
            .unpin()
            .or_else(|refused| refused.into_parts().1.unpin())
            .map_err(Refused::into_error)?;
        copied.map(|()| s.host.copy_from_slice(&values))
    }),
    ("giving memory away and borrowing it", |s| {
        let (stream, buffer) = (&s.here.stream, s.here.stream.upload(&s.src)?);
        let address = buffer.into_raw().map_err(Refused::into_error)?;
        let again = |work: &mut dyn FnMut() -> Result<()>| work().or_else(|_| work());
        again(&mut || {
            // SAFETY: the memory is ours, and its work has finished.
            let borrowed = unsafe { DeviceBuffer::from_raw(stream.context(), address, LEN) }?;
            stream.copy(&mut s.dst, &borrowed)
        })?;
        again(&mut || {
            let _current = stream.context().make_current()?;
            // SAFETY: likewise, and a call that fails has no effect.
            unsafe { cuda_sys::cuMemFree_v2(address) }
                .is_ok_and(|code| code.0 == 0)
                .then_some(())
                .ok_or(cuda_safe::Error::other("no free"))
        })
    }),
    ("strided", |s| {
        copy_by!(
            Driver,
            s.here.stream,
            corner_mut(&mut s.dst)?,
            corner(&s.src)?
        )
    }),
    ("from a slice", |s| s.here.stream.copy(&mut s.dst, &INPUT)),
    ("to a slice", |s| s.here.stream.copy(&mut s.host, &s.dst)),
    ("to pinned memory", |s| {
        s.here.stream.copy(&mut s.pinned, &s.dst)
    }),
    ("on the host", |s| {
        copy_by!(Host, s.here.stream, &mut s.host, &s.pinned)
    }),
    ("between contexts", |s| {
        copy_by!(Peer, s.near, &mut s.dst, &s.src)
    }),
    ("after another context's per-thread stream", |s| {
        s.here.context.per_thread_stream()?.fill(&mut s.dst, 1)?;
        s.near.fill(&mut s.dst, 2)
    }),
    ("between GPUs", |s| {
        let packed = far()?.upload(corner(&s.src)?)?;
        copy_by!(Peer, s.here.stream, corner_mut(&mut s.dst)?, &packed)
    }),
    ("by a kernel", |s| {
        copy_by!(
            Kernel,
            s.here.stream,
            &mut s.dst,
            s.src.view([2, 2, 2, 2])?.permute([3, 2, 1, 0])?
        )
    }),
    ("staged", staged),
    ("staged on threads", |s| {
        let buffer = s.here.stream.upload(&vec![7u32; 2 << 20])?;
        s.here
            .stream
            .copy(&mut s.dst, buffer.region(buffer.len() - LEN..)?)
    }),
    ("in any order", |s| {
        with_order(
            &s.here.stream,
            corner_mut(&mut s.dst)?,
            corner(&s.src)?,
            SourceOrder::Any,
        )
    }),
    ("during the call", |s| {
        with_order(&s.here.stream, &mut s.dst, &INPUT, SourceOrder::DuringCall)
    }),
    ("to a slice, with options", |s| {
        with_order(&s.here.stream, &mut s.host, &s.dst, SourceOrder::Stream)
    }),
    ("blocking", |s| s.dst.region_mut(..)?.copy_from(&s.src)),
    ("blocking, to a slice", |s| {
        ViewMut::from_slice(&mut s.host, [LEN])?.copy_from(&s.dst)
    }),
    ("a batch by the driver", |s| batch(s, CopyBatch::new(), 2)),
    ("a batch by a kernel", |s| batch(s, CopyBatch::new(), 4)),
    ("a batch with options", |s| {
        batch(s, CopyBatch::with_options(attribute_calls()), 4)
    }),
    ("a batch of views of any rank", |s| {
        let mut batch = CopyBatch::new();
        batch.push(
            DynViewMut::from(corner_mut(&mut s.dst)?),
            s.src.region(..)?.dyn_view([3, 2])?,
        )?;
        s.here.stream.copy_batch(&batch)
    }),
    ("a mixed batch", |s| {
        let mut batch = CopyBatch::new();
        batch.push(&mut s.host, &s.src)?;
        batch.push(corner_mut(&mut s.dst)?, corner(&s.src)?)?;
        s.here.stream.copy_batch(&batch)
    }),
    ("a batch of columns", |s| {
        let (to, from) = (s.dst.view_mut([4, 4])?.into_cell()?, s.src.view([4, 4])?);
        let mut batch = CopyBatch::new();
        for at in 0..3 {
            batch.push(to.slice((.., at..=at))?, from.slice((.., at + 1..at + 2))?)?;
        }
        s.here.stream.copy_batch(&batch)
    }),
    ("turned, through an array", |s| {
        let (stream, turn) = (&s.here.stream, [1, 0]);
        let mut array = stream.zeroed_array::<u32, 2>([4, 4])?;
        stream.copy(&mut array, s.src.view([4, 4])?.permute(turn)?)?;
        stream.copy(s.dst.view_mut([4, 4])?.permute(turn)?, &array)
    }),
    ("turned, from and to a slice", |s| {
        let (stream, turned) = (&s.here.stream, Layout::fortran([4, 4]));
        stream.copy(&mut s.dst, View::from_slice(&INPUT, turned)?)?;
        stream.copy(corner_mut(&mut s.dst)?, &INPUT[..6])?;
        stream.copy(ViewMut::from_slice(&mut s.host, turned)?, &s.dst)
    }),
    ("loading the kernels", |s| {
        s.here.context.load_builtin_kernels()
    }),
    ("a flat fill", |s| s.here.stream.fill(&mut s.dst, 7)),
    ("a strided fill", |s| {
        s.here.stream.fill(corner_mut(&mut s.dst)?, 7)
    }),
    ("a fill of wide elements", |s| {
        s.here
            .stream
            .fill(s.dst.region_mut(..)?.cast()?, [1u32, 2, 3, 4])
    }),
    ("a fill on another GPU", |s| far()?.fill(&mut s.dst, 7)),
    ("a blocking fill", |s| s.pinned.region_mut(..)?.fill(7)),
];
