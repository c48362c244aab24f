//! Memory and events that are shared with real child processes.

use super::SLOW;
use crate::common::{Gate, Gpu, assert_refused, block_on, edges, graph_of, poll_once};
use cuda_safe::{DeviceBuffer, IpcEvent, IpcHandle, LaunchConfig, Stream};
use cuda_safe_tests::{TestResult, child, skip, tests};
use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::pin::pin;
use std::process::{Child, Stdio};

tests![
    two_processes_take_turns_on_one_buffer.isolated(),
    doubling_partner.scenario(),
    memory_by_descriptor_outlives_its_killed_exporter.isolated(),
    doomed_exporter.scenario(),
    work_on_imported_pieces_keeps_its_place_in_a_capture,
    an_export_keeps_its_memory,
    bad_handles_are_refused,
    bad_pieces_are_refused,
    an_export_has_zeros_behind_its_elements,
    too_few_descriptors_are_named.isolated(),
    network_cards_reach_growable_memory_where_the_gpu_allows,
];

const LEN: usize = 1000;
const TURNS: u32 = 5;
const PAGE: usize = (2 << 20) / 4;

/// Starts a child whose standard input is the other end of the socket.
fn start(scenario: impl Fn() -> TestResult) -> TestResult<(Child, UnixStream)> {
    let (ours, theirs) = UnixStream::pair()?;
    Ok((
        child(scenario)
            .stdin(Stdio::from(OwnedFd::from(theirs)))
            .spawn()?,
        ours,
    ))
}

fn parent() -> TestResult<UnixStream> {
    Ok(std::io::stdin().as_fd().try_clone_to_owned()?.into())
}

fn receive<const N: usize>(mut socket: &UnixStream) -> TestResult<[u8; N]> {
    let mut bytes = [0; N];
    socket.read_exact(&mut bytes)?;
    Ok(bytes)
}

/// Each side is slow before it writes, and only the event makes the other wait.
fn two_processes_take_turns_on_one_buffer() -> TestResult {
    let ((mut partner, mut socket), gpu) = (start(doubling_partner)?, Gpu::primary()?);
    let (stream, event) = (&gpu.stream, gpu.context.new_ipc_event()?);
    let mut buffer = stream.zeroed_plain::<u32>(2 * LEN)?;
    // SAFETY: both outlive the partner, and the event orders the turns.
    let (export, event_handle) = unsafe { (buffer.export_ipc()?, event.export()?) };
    socket.write_all([*export.handle(), event_handle].as_flattened())?;
    for turn in 1..=TURNS {
        gpu.spin(stream, SLOW)?;
        stream.fill(buffer.region_mut(..LEN)?, turn)?;
        event.record(stream)?;
        socket.write_all(&[0])?;
        receive::<1>(&socket)?;
        match turn % 3 {
            0 => event.synchronize(),
            1 => stream.wait(&event),
            _ => block_on(event.clone().into_future()),
        }?;
        assert_eq!(stream.download(buffer.region(LEN..)?)?, [turn; LEN]);
    }
    drop(socket);
    assert!(partner.wait()?.success());
    Ok(())
}

/// Copies the first half of the buffer to the second, by a graph and by a kernel in turn.
fn doubling_partner() -> TestResult {
    let (mut socket, gpu) = (parent()?, Gpu::primary()?);
    let (stream, copy, [memory, event]) = (
        &gpu.stream,
        gpu.kernel("copy_u32")?,
        [receive(&socket)?, receive(&socket)?],
    );
    // SAFETY: the parent keeps both, and the event orders the turns.
    let (mut buffer, event) = unsafe {
        (
            DeviceBuffer::<u32>::import_ipc(&gpu.context, &memory)?,
            IpcEvent::import(&gpu.context, &event)?,
        )
    };
    assert_eq!(buffer.len(), 2 * LEN);
    let (from, mut to) = buffer.region_mut(..)?.split_at(LEN)?;
    let (graph, ()) = stream.capture(|_| stream.copy(&mut to, &from))?;
    for turn in 1..=TURNS {
        receive::<1>(&socket)?;
        stream.wait(&event)?;
        if turn % 2 == 0 {
            stream.replay(&graph)?;
        } else {
            // SAFETY: the kernel copies so many elements.
            unsafe {
                stream.launch(
                    &copy,
                    LaunchConfig::new(1, 32),
                    (&mut to, &from, LEN as u64, SLOW.as_nanos() as u64),
                )
            }?;
        }
        event.record(stream)?;
        socket.write_all(&[0])?;
    }
    assert!(receive::<1>(&socket).is_err(), "the parent has finished");
    // Another context's stream can copy it too.
    assert_eq!(Gpu::second()?.stream.download(&buffer)?, [TURNS; 2 * LEN]);
    let turned = Gpu::second()?
        .stream
        .upload(buffer.view([2, 2])?.permute([1, 0])?)?;
    assert_eq!(stream.download(&turned)?, [TURNS; 4]);
    drop(graph);
    assert!(keeps_its_place(stream, &mut buffer)?);
    Ok(buffer.close()?)
}

/// Returns whether a capture leaves two fills of different elements in their order.
fn keeps_its_place(stream: &Stream, buffer: &mut DeviceBuffer<u32>) -> TestResult<bool> {
    let graph = graph_of(stream, |stream| {
        (0..2).try_for_each(|at| stream.fill(buffer.region_mut(at..=at)?, 1))
    })?;
    Ok(edges(&graph) == [[0, 1]])
}

fn work_on_imported_pieces_keeps_its_place_in_a_capture() -> TestResult {
    let Gpu {
        stream, context, ..
    } = Gpu::primary()?;
    let buffer = stream.zeroed_growable::<u32>(2, 2)?;
    // SAFETY: the graphs are never replayed, so nothing uses either handle.
    let export = unsafe { buffer.export_fds() }?;
    // SAFETY: as above.
    let mut imported = unsafe { DeviceBuffer::import_fds(&context, export.handle(), 2) }?;
    assert!(keeps_its_place(&stream, &mut imported)?);
    assert!(!keeps_its_place(&stream, &mut stream.zeroed(2)?)?);
    Ok(())
}

/// Sends a descriptor with a number, or with no descriptor receives them.
fn pass_fd(socket: &UnixStream, piece: Option<&(OwnedFd, usize)>) -> (Option<OwnedFd>, usize) {
    use std::os::fd::{AsRawFd, FromRawFd};
    let (mut number, mut control) = (piece.map_or(0, |piece| piece.1), [0u64; 3]);
    let mut data = libc::iovec {
        iov_base: (&raw mut number).cast(),
        iov_len: size_of::<usize>(),
    };
    // SAFETY: the buffers outlive the calls, `control` has room for one descriptor, and one that arrives is new.
    unsafe {
        let mut message: libc::msghdr = std::mem::zeroed();
        (message.msg_iov, message.msg_iovlen) = (&mut data, 1);
        (message.msg_control, message.msg_controllen) =
            (control.as_mut_ptr().cast(), size_of_val(&control));
        let header = libc::CMSG_FIRSTHDR(&message);
        let fd = libc::CMSG_DATA(header).cast::<i32>();
        let Some((sent, _)) = piece else {
            assert_eq!(libc::recvmsg(socket.as_raw_fd(), &mut message, 0), 8);
            return (Some(OwnedFd::from_raw_fd(*fd)), number);
        };
        ((*header).cmsg_level, (*header).cmsg_type) = (libc::SOL_SOCKET, libc::SCM_RIGHTS);
        ((*header).cmsg_len, *fd) = (libc::CMSG_LEN(4) as usize, sent.as_raw_fd());
        assert_eq!(libc::sendmsg(socket.as_raw_fd(), &message, 0), 8);
    }
    (None, number)
}

fn memory_by_descriptor_outlives_its_killed_exporter() -> TestResult {
    let ((mut exporter, mut socket), gpu) = (start(doomed_exporter)?, Gpu::primary()?);
    let pieces = [(); 2]
        .map(|()| pass_fd(&socket, None))
        .map(|(fd, bytes)| (fd.unwrap(), bytes));
    let ([legacy, event], stream, context): ([IpcHandle; 2], _, _) = (
        [receive(&socket)?, receive(&socket)?],
        &gpu.stream,
        &gpu.context,
    );
    // SAFETY: the exporter has waited for its work, and reads only after ours. The event is only asked about.
    let (mut buffer, event) = unsafe {
        (
            DeviceBuffer::<u32>::import_fds(context, &pieces, PAGE + 2)?,
            IpcEvent::import(context, &event)?,
        )
    };
    drop(pieces);
    assert_eq!(stream.download(buffer.region(PAGE - 2..)?)?, [1, 1, 0, 0]);
    stream.fill(buffer.region_mut(PAGE - 1..PAGE + 1)?, 8)?;
    stream.synchronize()?;
    socket.write_all(&[0])?;
    assert_eq!(receive(&socket)?, [1, 8, 8, 0]);

    assert!(poll_once(pin!(event.clone().into_future())).is_pending());
    exporter.kill()?;
    exporter.wait()?;
    assert!(!event.is_done()?, "its record never completes");
    // SAFETY: the handle is refused.
    assert_refused(
        unsafe { DeviceBuffer::<u32>::import_ipc(context, &legacy) },
        &["another process"],
    );
    let (graph, ()) = stream.capture(|_| stream.fill(buffer.region_mut(PAGE + 1..)?, 9))?;
    stream.replay(&graph)?;
    assert_eq!(stream.download(buffer.region(PAGE - 2..)?)?, [1, 8, 8, 9]);
    drop(graph);
    Ok(event.close().and(buffer.close())?)
}

fn doomed_exporter() -> TestResult {
    let (mut socket, gpu) = (parent()?, Gpu::primary()?);
    let (stream, event) = (&gpu.stream, gpu.context.new_ipc_event()?);
    let (mut buffer, plain) = (
        stream.zeroed_growable::<u32>(PAGE, 2 * PAGE)?,
        stream.zeroed_plain::<u32>(1)?,
    );
    stream.fill(&mut buffer, 1)?;
    buffer.grow(stream, PAGE + 2)?;
    stream.synchronize()?;
    // SAFETY: the parent writes only between our two waits, and does not open the plain buffer while we live.
    let (export, legacy, event_handle) =
        unsafe { (buffer.export_fds()?, plain.export_ipc()?, event.export()?) };
    for piece in export.handle() {
        pass_fd(&socket, Some(piece));
    }
    socket.write_all([*legacy.handle(), event_handle].as_flattened())?;
    receive::<1>(&socket)?;
    let seen = stream.download(buffer.region(PAGE - 2..)?)?;
    let _never_opened = Gate::on(stream)?;
    event.record(stream)?;
    socket.write_all(&Vec::from_iter(seen.into_iter().map(|word| word as u8)))?;
    receive::<1>(&socket).map(drop)
}

fn an_export_keeps_its_memory() -> TestResult {
    let Gpu {
        stream, context, ..
    } = Gpu::primary()?;
    let (plain, mut buffer) = (
        stream.zeroed_plain::<u32>(1)?,
        stream.zeroed_growable::<u32>(PAGE, 2 * PAGE)?,
    );
    // SAFETY: nothing opens the first, and the second only after our last use.
    let (_legacy, export) = unsafe { (plain.export_ipc()?, buffer.export_fds()?) };
    super::handed_back(plain.into_raw(), "export");
    buffer.grow(&stream, 2 * PAGE)?;
    assert_refused(buffer.shrink(PAGE - 1), &["export"]);
    buffer.shrink(PAGE)?;
    stream.fill(&mut buffer, 4)?;
    stream.synchronize()?;
    drop(buffer);
    // SAFETY: as above.
    let imported = unsafe { DeviceBuffer::<u32>::import_fds(&context, export.handle(), 2) }?;
    drop(export);
    assert_eq!(stream.download(&imported)?, [4, 4]);
    Ok(())
}

fn bad_handles_are_refused() -> TestResult {
    let Gpu {
        stream, context, ..
    } = Gpu::primary()?;
    let (plain, event) = (stream.zeroed_plain::<u8>(1)?, context.new_ipc_event()?);
    // SAFETY: nothing is opened.
    unsafe {
        for other in [stream.zeroed::<u8>(1)?, stream.zeroed_plain(0)?] {
            assert_refused(other.export_ipc(), &["zeroed_plain"]);
        }
        for handle in [*plain.export_ipc()?.handle(), [0; 64]] {
            assert_refused(
                DeviceBuffer::<u8>::import_ipc(&context, &handle),
                &["another process"],
            );
        }
        for handle in [event.export()?, [0; 64]] {
            assert_refused(IpcEvent::import(&context, &handle), &["another process"]);
        }
    }
    assert_refused(event.record(&Gpu::second()?.stream), &["its own context"]);
    assert_refused(
        stream.capture(|_| event.record(&stream)),
        &["after the replay"],
    );
    assert!(event.is_done()? && context.is_alive());
    Ok(())
}

fn bad_pieces_are_refused() -> TestResult {
    let Gpu {
        stream, context, ..
    } = Gpu::primary()?;
    let buffer = stream.zeroed_growable::<u32>(2 * PAGE, 2 * PAGE)?;
    // SAFETY: nothing is opened.
    let export = unsafe { buffer.export_fds() }?;
    let ((fd, bytes), stranger) = (&export.handle()[0], File::open("/dev/null")?);
    let (fd, bytes, stranger) = (fd.as_fd(), *bytes, stranger.as_fd());
    for (pieces, len, why) in [
        (&[][..], 1, "have 0 bytes"),
        (&[(fd, bytes)], 2 * PAGE + 1, "elements need"),
        (&[(fd, bytes - 4)], 1, "whole pages"),
        (&[(fd, bytes), (fd, 0)], 1, "whole pages"),
        (&[(fd, bytes / 2)], 1, "exactly the size"),
        (&[(fd, 2 * bytes)], 1, "exactly the size"),
        (&[(fd, bytes), (stranger, bytes)], 1, "exported GPU memory"),
        (&[(fd, usize::MAX)], 1, "overflow"),
    ] {
        // SAFETY: each is refused.
        assert_refused(
            unsafe { DeviceBuffer::<u32>::import_fds(&context, pieces, len) },
            &[why],
        );
    }
    Ok(())
}

fn an_export_has_zeros_behind_its_elements() -> TestResult {
    let gpu = Gpu::primary()?;
    let (stream, context) = (&gpu.stream, &gpu.context);
    let check = |pieces: &[(OwnedFd, usize)]| -> TestResult {
        stream.synchronize()?;
        // SAFETY: all work on the pieces has finished, and the download waits.
        let imported = unsafe { DeviceBuffer::<u32>::import_fds(context, pieces, PAGE) }?;
        let all = stream.download(&imported)?;
        assert!(
            all[..2] == [7; 2] && all[2..].iter().all(|&rest| rest == 0),
            "{:?}",
            &all[..8]
        );
        Ok(())
    };
    let mut buffer = stream.zeroed_growable::<u32>(4, PAGE)?;
    gpu.spin(stream, SLOW)?;
    stream.fill(&mut buffer, 7)?;
    buffer.shrink(2)?;
    // SAFETY: as above.
    let export = unsafe { buffer.export_fds() }?;
    check(export.handle())?;

    buffer.grow(stream, 6)?;
    stream.fill(&mut buffer, 7)?;
    buffer.shrink(2)?;
    check(export.handle())
}

fn too_few_descriptors_are_named() -> TestResult {
    let stream = Gpu::primary()?.stream;
    let mut buffer = stream.zeroed_growable::<u32>(PAGE, 2 * PAGE)?;
    buffer.grow(&stream, 2 * PAGE)?;
    let mut limit = libc::rlimit {
        rlim_cur: 0,
        rlim_max: 0,
    };
    // SAFETY: the pointers are valid for the calls, this process is the test's own, and nothing is imported.
    unsafe {
        assert_eq!(libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit), 0);
        let low = libc::rlimit {
            rlim_cur: limit.rlim_cur.min(256),
            ..limit
        };
        assert_eq!(libc::setrlimit(libc::RLIMIT_NOFILE, &low), 0);
        let mut all = Vec::from_iter(std::iter::from_fn(|| File::open("/dev/null").ok()));
        all.pop();
        assert_refused(
            buffer.export_fds(),
            &["too few file descriptors", "ulimit -n"],
        );
        drop(all);
        assert_eq!(buffer.export_fds()?.handle().len(), 2);
    }
    Ok(())
}

fn network_cards_reach_growable_memory_where_the_gpu_allows() -> TestResult {
    use cuda_sys::{CUdevice_attribute as A, CUpointer_attribute};
    let stream = Gpu::primary()?.stream;
    let (buffer, device) = (
        stream.zeroed_growable::<u32>(1, PAGE)?,
        stream.context().device(),
    );
    if device.attribute(A::CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_SUPPORTED)? == 0
        || device.attribute(A::CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED)? == 0
    {
        skip!("this GPU has no RDMA for virtual memory");
    }
    let (_current, mut is_capable) = (stream.context().make_current()?, 0u32);
    let attribute = CUpointer_attribute::CU_POINTER_ATTRIBUTE_IS_GPU_DIRECT_RDMA_CAPABLE;
    // SAFETY: the attribute has at most four bytes.
    super::succeeds(unsafe {
        cuda_sys::cuPointerGetAttribute((&raw mut is_capable).cast(), attribute, buffer.as_raw())
    });
    assert_eq!(is_capable, 1);
    Ok(())
}
