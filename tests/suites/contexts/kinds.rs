//! The list of the types of handle. A new type is one entry, here or in `exchanged.rs`.

use std::mem;
use std::sync::{Arc, LazyLock, Mutex, mpsc};
use std::time::Duration;

use cuda_safe::{
    Context, DeviceBuffer, Event, Function, Graph, KernelArg, LaunchConfig, PinnedBuffer, Result,
    SharedBuffer, Source, Stream, Surface, Texture, TextureOptions, ViewMut,
};
use cuda_safe_tests::is_simulated;

use super::handles::{Entry, Kind};
use super::support::{PTX, block_on};
use crate::common::{Gpu, drops_are_over, eventually, graph_of};

/// The elements of each buffer and array.
pub const LEN: usize = 8;

/// What a texture and a graph's input hold, which cannot be changed through them.
pub const FIXED: u32 = 41;

pub fn holds(stream: &Stream, memory: impl Source<u32>, stamp: u32) -> Result<bool> {
    Ok(stream.download(memory)?.iter().all(|&found| found == stamp))
}

/// Launches a kernel of `contexts.cu` that stores one result, and returns the buffer of that.
fn run(site: &Gpu, kernel: &Function, input: impl KernelArg) -> Result<DeviceBuffer<u32>> {
    let mut result = site.stream.zeroed(1)?;
    // SAFETY: each of these kernels writes one element, and only reads its second argument.
    unsafe {
        site.stream
            .launch(kernel, LaunchConfig::new(1, 1), (&mut result, input))
    }?;
    Ok(result)
}

pub fn filled_on(stream: &Stream, site: &Gpu, stamp: u32) -> Result<DeviceBuffer<u32>> {
    let mut buffer = site.stream.zeroed(LEN)?;
    stream.fill(&mut buffer, stamp).map(|()| buffer)
}

pub fn stream(name: &'static str, make: fn(&Gpu) -> Result<Stream>) -> Entry<Stream> {
    Entry {
        name,
        roams: true,
        make,
        context: Stream::context,
        queue: |stream, site, stamp| filled_on(stream, site, stamp).map(drop),
        check: |stream, site, stamp| holds(stream, &filled_on(stream, site, stamp)?, stamp),
        clone: None,
        close: Stream::close,
    }
}

/// An entry for memory of `LEN` elements that is copied to and from as a whole.
macro_rules! memory {
    ($name:literal, $make:expr) => {
        Entry {
            name: $name,
            roams: true,
            make: $make,
            context: |memory| memory.context(),
            queue: |memory, site, stamp| {
                site.stream
                    .copy(memory, &filled_on(&site.stream, site, stamp)?)
            },
            check: |memory, site, stamp| holds(&site.stream, memory, stamp),
            clone: None,
            close: |memory| memory.close(),
        }
    };
}

fn buffer(name: &'static str) -> Entry<DeviceBuffer<u32>> {
    Entry {
        name,
        ..memory!("", |site| site.stream.zeroed::<u32>(LEN))
    }
}

fn left_half(buffer: &mut DeviceBuffer<u32>) -> Result<ViewMut<'_, u32, 2>> {
    buffer.view_mut([2, LEN / 2])?.slice((.., ..LEN / 4))
}

/// Keeps adopted memory until its owner has been dropped, which may happen on another thread.
struct Farewell {
    gone: mpsc::Receiver<()>,
    _lender: DeviceBuffer<u32>,
}

impl Drop for Farewell {
    fn drop(&mut self) {
        let heard = self.gone.recv_timeout(Duration::from_secs(30));
        assert_eq!(heard, Err(mpsc::RecvTimeoutError::Disconnected));
        // That thread lets go of the context a moment later, and the simulator counts what is left.
        eventually(|| !is_simulated() || drops_are_over());
    }
}

/// The second buffer is empty, and owns the farewell. So that is put off or leaked whenever the owner is.
fn adopted(site: &Gpu) -> Result<(DeviceBuffer<u32>, DeviceBuffer<u32>)> {
    let (lender, (owner, gone)) = (site.stream.zeroed::<u32>(LEN)?, mpsc::channel::<()>());
    site.stream.synchronize()?;
    let (address, slot) = (lender.as_raw(), Arc::new(Mutex::new(None)));
    // SAFETY: there is no element.
    let empty = unsafe { DeviceBuffer::from_owner(&site.context, 0, 0, slot.clone()) }?;
    // SAFETY: the lender's work has finished, and the farewell keeps it as long as the owner lives.
    let buffer = unsafe { DeviceBuffer::from_owner(&site.context, address, LEN, owner) }?;
    *slot.lock().unwrap() = Some(Farewell {
        gone,
        _lender: lender,
    });
    Ok((buffer, empty))
}

macro_rules! kinds {
    ($($entry:expr),* $(,)?) => {
        vec![$(Box::leak(Box::new($entry)) as &dyn Kind),*]
    };
}
pub(super) use kinds;

pub static KINDS: LazyLock<Vec<&dyn Kind>> =
    LazyLock::new(|| [queues(), memory(), code()].concat());

fn queues() -> Vec<&'static dyn Kind> {
    kinds![
        Entry {
            name: "context",
            roams: true,
            make: |site| Ok(site.context.clone()),
            context: |context| context,
            queue: |context, site, stamp| filled_on(&context.new_stream()?, site, stamp).map(drop),
            check: |context, _, _| Ok(context.free_memory()? > 0),
            clone: Some(Context::clone),
            close: Context::close,
        },
        stream("stream", |site| site.context.new_stream()),
        stream("legacy stream", |site| site.context.legacy_stream()),
        stream("per-thread stream", |site| site.context.per_thread_stream()),
        Entry::<(Stream, Stream)> {
            name: "borrowed stream",
            roams: true,
            make: |site| {
                let lender = site.context.new_stream()?;
                // SAFETY: the tuple drops the lender last.
                Ok((
                    unsafe { Stream::from_raw(&site.context, lender.as_raw()) }?,
                    lender,
                ))
            },
            context: |(stream, _)| stream.context(),
            queue: |(stream, _), site, stamp| filled_on(stream, site, stamp).map(drop),
            check: |(stream, _), site, stamp| holds(
                stream,
                &filled_on(stream, site, stamp)?,
                stamp
            ),
            clone: None,
            close: |(stream, lender)| stream.close().and(lender.close()),
        },
        Entry {
            name: "event",
            roams: true,
            make: |site| site.stream.record_event(),
            context: Event::context,
            queue: |event, site, _| site.stream.wait(event),
            check: |event, _, _| event.synchronize().and_then(|()| event.is_done()),
            clone: Some(Event::clone),
            close: Event::close,
        },
        Entry {
            name: "completion",
            roams: true,
            make: |site| Ok((
                site.stream.record_event()?,
                Mutex::new(site.stream.completion())
            )),
            context: |(event, _)| event.context(),
            queue: |(event, _), site, _| site.stream.wait(event),
            check: |(event, completion), _, _| {
                // Awaiting uses one up.
                let next = event.clone().into_future();
                let completion = mem::replace(&mut *completion.lock().unwrap(), next);
                block_on(completion).and_then(|()| event.is_done())
            },
            clone: None,
            close: |(event, completion)| {
                drop(completion);
                event.close()
            },
        },
    ]
}

fn memory() -> Vec<&'static dyn Kind> {
    kinds![
        buffer("device buffer"),
        memory!("plain buffer", |site| site.stream.zeroed_plain::<u32>(LEN)),
        memory!("growable buffer", |site| site
            .stream
            .zeroed_growable::<u32>(LEN, 1 << 20)),
        Entry {
            name: "adopted buffer",
            roams: true,
            make: adopted,
            context: |(buffer, _)| buffer.context(),
            queue: |(buffer, _), site, stamp| site.stream.fill(buffer, stamp),
            check: |(buffer, _), site, stamp| holds(&site.stream, buffer, stamp),
            clone: None,
            close: |(buffer, empty)| buffer.close().and(empty.close()),
        },
        memory!("pitched buffer", |site| site
            .stream
            .zeroed_pitched::<u32, 2>([2, LEN / 2])),
        memory!("array", |site| site
            .stream
            .zeroed_array::<u32, 2>([2, LEN / 2])),
        memory!("layered array", |site| site
            .stream
            .zeroed_layered_array::<u32, 3>([2, 2, LEN / 4])),
        Entry {
            check: |pinned: &PinnedBuffer<u32>, _, stamp| Ok(*pinned.read()? == [stamp; LEN]),
            ..memory!("pinned buffer", |site| site
                .context
                .zeroed_pinned::<u32>(LEN))
        },
        memory!("shared buffer", |site| site
            .stream
            .zeroed::<u32>(2 * LEN)?
            .into_shared()
            .slice(LEN..)),
        Entry {
            check: |shared: &SharedBuffer<u32>, _, stamp| {
                Ok(*block_on(shared.region(..)?.read_async())? == [stamp; LEN])
            },
            ..memory!("shared pinned buffer", |site| site
                .context
                .zeroed_pinned::<u8>(4 * LEN)?
                .into_shared()
                .cast())
        },
        Entry {
            make: |site| site.stream.zeroed(0),
            queue: |empty, site, stamp| site.stream.fill(empty, stamp),
            ..buffer("empty buffer")
        },
        Entry::<(DeviceBuffer<u32>, DeviceBuffer<u32>)> {
            name: "borrowed buffer",
            roams: true,
            make: |site| {
                let lender = site.stream.zeroed::<u32>(LEN)?;
                site.stream.synchronize()?;
                // SAFETY: the lender's work has finished, and the tuple drops it last.
                Ok((
                    unsafe { DeviceBuffer::from_raw(&site.context, lender.as_raw(), LEN) }?,
                    lender,
                ))
            },
            context: |(buffer, _)| buffer.context(),
            queue: |(buffer, _), site, stamp| site.stream.fill(buffer, stamp),
            check: |(buffer, _), site, stamp| holds(&site.stream, buffer, stamp),
            clone: None,
            close: |(buffer, lender)| buffer.close().and(lender.close()),
        },
        Entry::<DeviceBuffer<u32>> {
            queue: |buffer, _, stamp| buffer.region_mut(2..)?.fill(stamp),
            check: |buffer, site, stamp| holds(&site.stream, buffer.region(2..)?, stamp),
            ..buffer("region")
        },
        Entry::<DeviceBuffer<u32>> {
            queue: |buffer, _, stamp| left_half(buffer)?.copy_from(&[stamp; LEN / 2]),
            check: |buffer, site, stamp| {
                let left_half = buffer.view([2, LEN / 2])?.slice((.., ..LEN / 4))?;
                holds(&site.stream, left_half, stamp)
            },
            ..buffer("view")
        },
        Entry {
            name: "mipmap",
            roams: true,
            make: |site| site.stream.zeroed_mipmap::<u32, 2>([4, LEN], 2),
            context: |mipmap| mipmap.context(),
            queue: |mipmap, site, stamp| site.stream.fill(mipmap.level_mut(1)?, stamp),
            check: |mipmap, site, stamp| holds(&site.stream, mipmap.level(1)?, stamp),
            clone: None,
            close: |mipmap| mipmap.close(),
        },
        Entry {
            name: "pool",
            roams: true,
            make: |site| Ok(site.context.clone()),
            context: |context| context,
            queue: |context, _, _| context.pool().set_limit(context.pool().limit()?),
            check: |context, _, _| Ok(
                context.pool().usage()?.used() < context.device().total_memory()?
            ),
            clone: None,
            close: Context::close,
        },
    ]
}

fn code() -> Vec<&'static dyn Kind> {
    kinds![
        Entry {
            name: "texture",
            roams: false,
            make: |site| {
                let mut array = site.stream.zeroed_array::<f32, 2>([2, 2])?;
                site.stream.fill(&mut array, FIXED as f32)?;
                array.texture(TextureOptions::new())
            },
            context: Texture::context,
            queue: |texture, site, _| run(site, &site.kernel("sample")?, &*texture).map(drop),
            check: |texture, site, _| holds(
                &site.stream,
                &run(site, &site.kernel("sample")?, texture)?,
                FIXED
            ),
            clone: Some(Texture::clone),
            close: Texture::close,
        },
        Entry {
            name: "surface",
            roams: false,
            make: |site| site.stream.zeroed_array::<u32, 2>([2, 2])?.surface(),
            context: Surface::context,
            queue: |surface, site, stamp| {
                let (store, one) = (site.kernel("store")?, LaunchConfig::new(1, 1));
                // SAFETY: the kernel writes the surface's first element.
                unsafe { site.stream.launch(&store, one, (surface, stamp)) }
            },
            check: |surface, site, stamp| holds(
                &site.stream,
                &run(site, &site.kernel("load")?, surface)?,
                stamp
            ),
            clone: None,
            close: Surface::close,
        },
        Entry {
            name: "module",
            roams: true,
            make: |site| site.context.load_ptx(PTX),
            context: |module| module.context(),
            queue: |module, site, stamp| site.stream.fill(module.global("cell")?, stamp),
            check: |module, site, stamp| holds(&site.stream, &module.global("cell")?, stamp),
            clone: None,
            close: |module| module.close(),
        },
        Entry {
            name: "function",
            roams: false,
            make: |site| site.context.load_ptx(PTX)?.function("put"),
            context: Function::context,
            queue: |put, site, stamp| run(site, put, stamp).map(drop),
            check: |put, site, stamp| holds(&site.stream, &run(site, put, stamp)?, stamp),
            clone: None,
            close: Function::close,
        },
        Entry::<(Graph, DeviceBuffer<u32>)> {
            name: GRAPH,
            roams: false,
            make: |site| {
                let stream = site.context.new_stream()?;
                let (input, mut output) = (filled_on(&stream, site, FIXED)?, stream.zeroed(LEN)?);
                let graph = graph_of(&stream, |stream| stream.copy(&mut output, &input))?;
                Ok((graph, output))
            },
            context: |(graph, _)| graph.context(),
            queue: |(graph, output), site, stamp| {
                site.stream.replay(graph)?;
                site.stream.fill(output, stamp)
            },
            check: |(graph, output), site, _| {
                site.stream.replay(graph)?;
                holds(&site.stream, output, FIXED)
            },
            clone: None,
            close: |(graph, output)| output.close().and(graph.close()),
        },
    ]
}

/// The one kind that is made by a capture.
pub const GRAPH: &str = "graph";
