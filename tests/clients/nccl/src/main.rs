//! The `halo` example across processes, with cudarc's NCCL on our buffers. It fails unless it gives exactly the
//! result of one process.
//!
//! Started with no argument it is rank 0, and starts rank 1. Both use the first GPU, and talk over loopback.

#[path = "../../slab.rs"]
mod slab;

use anyhow::{Result, anyhow, ensure};
use cuda_safe::{Context, Device, DeviceBuffer};
use cuda_safe_cudarc::Bridge;
use cudarc::nccl::result::NcclError;
use cudarc::nccl::{Comm, Id, group_end, group_start};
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
        let _ranks = run(rank, Id::uninit(id.map(|byte| byte as _)))?;
        // Rank 0 closes the pipe when it has finished.
        std::io::stdin().read_to_end(&mut Vec::new())?;
        return Ok(());
    }
    let id = Id::new().map_err(failed)?;
    let mut second = Command::new(env::current_exe()?)
        .arg("--second")
        .stdin(Stdio::piped())
        .spawn()?;
    let sent = second
        .stdin
        .iter_mut()
        .try_for_each(|pipe| pipe.write_all(&id.internal().map(|byte| byte as u8)));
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

/// The drop of a `Comm` aborts it with what is still on its way, so the caller keeps it until the other rank has finished.
fn run(rank: usize, id: Id) -> Result<(Comm, Bridge)> {
    let context: Context = Device::get(0)?.primary_context()?;
    // Loading them later would wait for a kernel of NCCL's, which may be waiting for this rank.
    context.load_builtin_kernels()?;
    let (_current, wire) = (context.make_current()?, context.new_stream()?);
    let bridge = Bridge::new(&wire)?;
    let ranks = Comm::from_rank(bridge.cuda_stream().clone(), rank, RANKS, id).map_err(failed)?;
    let links = slab::sides(rank, RANKS)
        .into_iter()
        .map(|side| Ok((side, wire.zeroed(FACE_LEN)?, wire.zeroed(FACE_LEN)?)));
    let mut links = links.collect::<Result<Vec<Link>>>()?;

    // The interior, the faces and NCCL each have a stream, and no event is placed by hand.
    slab::solve_and_check(&context, rank, RANKS, |slab| {
        links
            .iter_mut()
            .try_for_each(|(side, outgoing, _)| slab.pack(*side, outgoing))?;
        exchange(&ranks, &bridge, &mut links)?;
        links
            .iter()
            .try_for_each(|(side, _, incoming)| slab.unpack(*side, incoming))
    })?;
    wire.synchronize()?;
    Ok((ranks, bridge))
}

/// Sends and receives on every link, in one group.
fn exchange(ranks: &Comm, bridge: &Bridge, links: &mut [Link]) -> Result<()> {
    let neighbours = Vec::from_iter(links.iter().map(|(side, ..)| side.neighbour as i32));
    let faces =
        Vec::from_iter((links.iter_mut()).map(|(_, outgoing, incoming)| (&*outgoing, incoming)));
    // SAFETY: all faces have one length. The work is queued at the group's end, and the loan stays open until then.
    let mut loan = unsafe { bridge.loan(faces) }?;
    group_start().map_err(failed)?;
    let mut all = loan.slices().into_iter().zip(neighbours);
    let asked = all.try_for_each(|((outgoing, mut incoming), neighbour)| {
        ranks.send(&outgoing, neighbour)?;
        ranks.recv(&mut incoming, neighbour).map(drop)
    });
    asked.and(group_end().map(drop)).map_err(failed)
}
