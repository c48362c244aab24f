//! The types of handle that need a primary context, another process, or a thread of the library's to end.

use std::io::{Read, Write, stdin, stdout};
use std::process::{Child, Stdio};
use std::sync::{Arc, LazyLock, Mutex, mpsc};
use std::thread;

use cuda_safe::dlpark::versioned::Dlpack;
use cuda_safe::{
    Device, DeviceBuffer, DlpackTensor, Error, Event, IpcEvent, IpcHandle, Refused, Result, Stream,
};
use cuda_safe_tests::{TestResult, child, driver_is_at_least, is_simulated, tests};

use super::handles::{Entry, Kind};
use super::kinds::{FIXED, KINDS, LEN, filled_on, holds, kinds, stream};
use super::support::block_on;
use crate::common::{Gpu, Watched, drops_are_over, eventually};

tests![exporter.scenario()];

/// Those of `KINDS`, and these.
pub static EVERY_KIND: LazyLock<Vec<&dyn Kind>> = LazyLock::new(|| {
    let partitions = driver_is_at_least(12, 5).then(partitions);
    [
        KINDS.clone(),
        memory(),
        events(),
        partitions.unwrap_or_default(),
    ]
    .concat()
});

/// Answers each byte with the handles of its event and of one of its buffers, in turn.
fn exporter() -> TestResult {
    let context = Device::get(0)?.primary_context()?;
    let (stream, event) = (context.new_stream()?, context.new_ipc_event()?);
    let buffers = (0..8).map(|_| stream.zeroed_plain::<u32>(LEN));
    let buffers = buffers.collect::<Result<Vec<_>>>()?;
    stream.synchronize()?;
    for buffer in buffers.iter().cycle() {
        if stdin().read(&mut [0])? == 0 {
            break;
        }
        // SAFETY: both live as long as the importer, and this process does not use them.
        let handles = unsafe { [event.export()?, *buffer.export_ipc()?.handle()] };
        stdout().write_all(handles.as_flattened())?;
        stdout().flush()?;
    }
    Ok(())
}

fn ask_exporter() -> [IpcHandle; 2] {
    static EXPORTER: LazyLock<Mutex<Child>> = LazyLock::new(|| {
        let (started, process) = mpsc::channel();
        // The process ends with the thread that has started it.
        thread::spawn(move || {
            let piped = child(exporter)
                .stdin(Stdio::piped())
                .stdout(Stdio::piped())
                .spawn();
            started.send(piped).unwrap();
            loop {
                thread::park();
            }
        });
        Mutex::new(process.recv().unwrap().unwrap())
    });
    let (mut process, mut handles) = (EXPORTER.lock().unwrap(), [[0; 64]; 2]);
    process.stdin.as_mut().unwrap().write_all(&[0]).unwrap();
    (process
        .stdout
        .as_mut()
        .unwrap()
        .read_exact(handles.as_flattened_mut()))
    .unwrap();
    handles
}

/// Waits for the owner that shares its value, and for the thread that drops that, since the simulator counts what
/// is left.
struct Settle<T>(Arc<T>);

impl<T> Drop for Settle<T> {
    fn drop(&mut self) {
        let is_over = || Arc::strong_count(&self.0) == 1 && drops_are_over();
        eventually(|| !is_simulated() || is_over());
    }
}

fn pinned<P>(
    pin: impl FnOnce(Watched<Arc<()>>) -> Result<P, Refused<Watched<Arc<()>>>>,
) -> Result<(P, Settle<()>)> {
    let settle = Settle(Arc::new(()));
    let pinned = pin(Watched(vec![FIXED; LEN], settle.0.clone()));
    Ok((pinned.map_err(Refused::into_error)?, settle))
}

/// An entry for a pair whose first is memory of `LEN` elements.
macro_rules! with_companion {
    ($name:literal, $make:expr) => {
        Entry {
            name: $name,
            roams: true,
            make: $make,
            context: |(memory, _)| memory.context(),
            queue: |(memory, _), site, stamp| site.stream.fill(memory, stamp),
            check: |(memory, _), site, stamp| holds(&site.stream, memory, stamp),
            clone: None,
            close: |(memory, _companion)| memory.close(),
        }
    };
}

fn tensor(site: &Gpu) -> Result<(DlpackTensor<u32>, Settle<Stream>)> {
    let stream = Settle(Arc::new(site.context.new_stream()?));
    let exported = site
        .stream
        .zeroed::<u32>(LEN)?
        .into_dlpack([LEN], stream.0.clone());
    let theirs: Dlpack = exported.map_err(Refused::into_error)?;
    // SAFETY: it is ready on that stream, and nothing else has it.
    let tensor = unsafe { DlpackTensor::import(&stream.0, theirs) }.map_err(Refused::into_error)?;
    Ok((tensor, stream))
}

fn memory() -> Vec<&'static dyn Kind> {
    kinds![
        with_companion!("own pinned memory", |site| {
            // SAFETY: it owns its elements.
            pinned(|memory| unsafe { site.context.pin_mapping(memory) })
        }),
        Entry {
            name: "read-only pinned memory",
            roams: true,
            // SAFETY: it owns its elements.
            make: |site| pinned(|memory| unsafe { site.context.pin_read_only(memory) }),
            context: |(source, _)| source.context(),
            queue: |(source, _), site, _| site.stream.upload(&*source).map(drop),
            check: |(source, _), site, _| holds(&site.stream, &site.stream.upload(source)?, FIXED),
            clone: None,
            close: |(source, _settle)| source.close(),
        },
        with_companion!("buffer with an IPC handle", |site| {
            let buffer = site.stream.zeroed_plain::<u32>(LEN)?;
            // SAFETY: nobody opens it.
            unsafe { buffer.export_ipc() }.map(|export| (buffer, export))
        }),
        with_companion!("buffer from an IPC handle", |site| {
            // SAFETY: the exporter keeps it, and few enough are open at once for each to be another.
            Ok((
                unsafe { DeviceBuffer::<u32>::import_ipc(&site.context, &ask_exporter()[1]) }?,
                (),
            ))
        }),
        with_companion!("buffer from file descriptors", |site| {
            let exporter = site.stream.zeroed_growable::<u32>(LEN, LEN)?;
            site.stream.synchronize()?;
            // SAFETY: the exporter's work has finished, and it has no more.
            unsafe {
                let export = exporter.export_fds()?;
                Ok((
                    DeviceBuffer::<u32>::import_fds(&site.context, export.handle(), LEN)?,
                    export,
                ))
            }
        }),
        Entry {
            name: "tensor",
            roams: true,
            make: tensor,
            context: |(tensor, _)| tensor.context(),
            queue: |(tensor, _), site, stamp| site.stream.fill(tensor.view_mut()?, stamp),
            check: |(tensor, _), site, stamp| holds(&site.stream, tensor.view()?, stamp),
            clone: None,
            close: |(tensor, _settle)| tensor.close(),
        },
    ]
}

fn ipc_event(name: &'static str, make: fn(&Gpu) -> Result<IpcEvent>) -> Entry<IpcEvent> {
    Entry {
        name,
        roams: false,
        make,
        context: |event| event.context(),
        queue: |event, site, _| {
            event
                .record(&site.stream)
                .and_then(|()| site.stream.wait(event))
        },
        check: |event, _, _| event.synchronize().and_then(|()| event.is_done()),
        clone: Some(IpcEvent::clone),
        close: IpcEvent::close,
    }
}

fn events() -> Vec<&'static dyn Kind> {
    kinds![
        ipc_event("IPC event", |site| site.context.new_ipc_event()),
        // SAFETY: the exporter keeps it.
        ipc_event("imported event", |site| unsafe {
            IpcEvent::import(&site.context, &ask_exporter()[0])
        }),
        Entry::<(Event, Event)> {
            name: "borrowed event",
            roams: true,
            make: |site| {
                let lender = site.stream.record_event()?;
                // SAFETY: the tuple drops the lender last.
                Ok((
                    unsafe { Event::from_raw(&site.context, lender.as_raw()) }?,
                    lender,
                ))
            },
            context: |(event, _)| event.context(),
            queue: |(event, _), site, _| site.stream.wait(event),
            check: |(event, _), _, _| block_on(event.clone().into_future())
                .and_then(|()| event.is_done()),
            clone: None,
            close: |(event, lender)| event.close().and(lender.close()),
        },
    ]
}

fn partitions() -> Vec<&'static dyn Kind> {
    kinds![
        stream("stream of a partition", |site| site
            .context
            .split(1)?
            .0
            .new_stream()),
        Entry {
            name: "partition",
            roams: true,
            make: |site| Ok(site.context.split(1)?.1),
            context: |partition| partition.context(),
            queue: |partition, site, stamp| filled_on(&partition.new_stream()?, site, stamp)
                .map(drop),
            check: |partition, _, _| Ok(
                partition.split(1)?.0.multiprocessors() < partition.multiprocessors()
            ),
            clone: Some(Clone::clone),
            close: |_| Ok::<_, Error>(()),
        },
    ]
}
