//! The `halo` example across processes, with cudarc's NCCL on our buffers. It fails unless it gives exactly the
//! result of one process.
//!
//! Started with no argument it is rank 0, and starts rank 1. Both use the first GPU, and talk over loopback.

#[path = "../../slab.rs"]
mod slab;

use anyhow::{Result, anyhow, ensure};
use cuda_safe::{Context, Device, DeviceBuffer, Stream};
use cudarc::nccl::result::{self as nccl, NcclError};
use cudarc::nccl::sys::{ncclComm_t, ncclDataType_t::ncclFloat64, ncclUniqueId};
use slab::{FACE_LEN, Side};
use std::env;
use std::io::{Read, Write};
use std::process::{Command, Stdio};

const RANKS: usize = 2;

fn failed(error: NcclError) -> anyhow::Error {
    anyhow!("NCCL returned {:?}", error.0)
}

fn main() -> Result<()> {
    let argument = env::args().nth(1);
    let rank = usize::from(argument.as_deref() == Some("--second"));
    // SAFETY: there is no other thread yet, and the library's initializers have no preconditions.
    unsafe {
        // NCCL refuses two ranks on one GPU, unless it takes them for two machines.
        env::set_var("NCCL_HOSTID", format!("rank-{rank}"));
        env::set_var("NCCL_SOCKET_IFNAME", "lo");
        env::set_var("NCCL_NET", "Socket");
        ensure!(
            cudarc::nccl::sys::is_culib_present(),
            "there is no NCCL library"
        );
    }
    if argument.as_deref() == Some("--probe") {
        return Ok(());
    }
    if rank == 1 {
        let mut id = [0; 128];
        std::io::stdin().read_exact(&mut id)?;
        return run(
            rank,
            ncclUniqueId {
                internal: id.map(|byte| byte as _),
            },
        );
    }
    let id = nccl::get_uniqueid().map_err(failed)?;
    let mut second = Command::new(env::current_exe()?)
        .arg("--second")
        .stdin(Stdio::piped())
        .spawn()?;
    let sent = second
        .stdin
        .iter_mut()
        .try_for_each(|pipe| pipe.write_all(&id.internal.map(|byte| byte as u8)));
    let outcome = sent.map_err(Into::into).and_then(|()| run(rank, id));
    if outcome.is_err() {
        second.kill()?;
    }
    let status = second.wait()?;
    outcome?;
    ensure!(status.success(), "rank 1 failed ({status})");
    Ok(())
}

/// A side, with what leaves and what arrives there.
type Link = (Side, DeviceBuffer<f64>, DeviceBuffer<f64>);

fn run(rank: usize, id: ncclUniqueId) -> Result<()> {
    let context: Context = Device::get(0)?.primary_context()?;
    // Loading them later would wait for a kernel of NCCL's, which may be waiting for this rank.
    context.load_builtin_kernels()?;
    let (_current, wire, mut ranks) = (
        context.make_current()?,
        context.new_stream()?,
        std::ptr::null_mut(),
    );
    // SAFETY: the context is current, and the pointer is valid for the call.
    unsafe { nccl::comm_init_rank(&mut ranks, RANKS as i32, id, rank as i32) }.map_err(failed)?;
    let links = slab::sides(rank, RANKS)
        .into_iter()
        .map(|side| Ok((side, wire.zeroed(FACE_LEN)?, wire.zeroed(FACE_LEN)?)));
    let mut links = links.collect::<Result<Vec<Link>>>()?;

    // The interior, the faces and NCCL each have a stream, and no event is placed by hand.
    slab::solve_and_check(&context, rank, RANKS, |slab| {
        links
            .iter_mut()
            .try_for_each(|(side, outgoing, _)| slab.pack(*side, outgoing))?;
        // SAFETY: the communicator is this rank's, until it is destroyed below.
        unsafe { exchange(ranks, &wire, &mut links) }?;
        links
            .iter()
            .try_for_each(|(side, _, incoming)| slab.unpack(*side, incoming))
    })?;
    wire.synchronize()?;
    // SAFETY: its work has finished.
    unsafe { nccl::comm_destroy(ranks) }
        .map(drop)
        .map_err(failed)
}

/// Sends and receives on every link, in one group.
///
/// # Safety
/// `ranks` must be a live communicator of the current context.
unsafe fn exchange(ranks: ncclComm_t, wire: &Stream, links: &mut [Link]) -> Result<()> {
    // The work is queued only at the group's end, so the loans stay open until then.
    let loans = links.iter_mut().map(|(side, outgoing, incoming)| {
        Ok((side.neighbour as i32, wire.loan((&*outgoing, incoming))?))
    });
    let (loans, on) = (loans.collect::<Result<Vec<_>>>()?, wire.as_raw().cast());
    nccl::group_start().map_err(failed)?;
    for (neighbour, loan) in &loans {
        let &(outgoing, incoming) = loan.raw();
        // SAFETY: both have so many elements, and are lent on this stream.
        unsafe {
            nccl::send(
                outgoing.cast(),
                FACE_LEN,
                ncclFloat64,
                *neighbour,
                ranks,
                on,
            )
            .map_err(failed)?;
            nccl::recv(
                incoming.cast(),
                FACE_LEN,
                ncclFloat64,
                *neighbour,
                ranks,
                on,
            )
            .map_err(failed)?;
        }
    }
    nccl::group_end().map(drop).map_err(failed)
}
