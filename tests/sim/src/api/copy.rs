//! Flat, 2D and 3D copies, within a context and between two.

use super::operand::{Described, Operand, Residence};
use super::prelude::*;
use crate::model::queue::Action;
use crate::model::stream::{LEGACY, Target};
use crate::model::transfer::{Extent, Layout, Source, Transfer};

const HOST: CUmemorytype = CUmemorytype::CU_MEMORYTYPE_HOST;
const DEVICE: CUmemorytype = CUmemorytype::CU_MEMORYTYPE_DEVICE;
const UNIFIED: CUmemorytype = CUmemorytype::CU_MEMORYTYPE_UNIFIED;

/// A copy as any of the calls describes it. The destination comes first.
struct Request {
    sides: [Given; 2],
    extent: Extent,
    /// The contexts that a `Peer` call names.
    peers: Option<[Handle; 2]>,
}

enum Given {
    Flat(CUmemorytype, u64),
    Described(Described),
}

fn flat(to: (CUmemorytype, u64), from: (CUmemorytype, u64), size: u64) -> Request {
    Request {
        sides: [to, from].map(|(memory_type, address)| Given::Flat(memory_type, address)),
        extent: [size, 1, 1],
        peers: None,
    }
}

/// Reads the fields that the 3D descriptors share.
macro_rules! boxed {
    ($copy:expr) => {{
        let copy = $copy;
        valid(copy.srcLOD == 0 && copy.dstLOD == 0)?;
        let to = Described {
            memory_type: copy.dstMemoryType,
            host: copy.dstHost as u64,
            device: copy.dstDevice,
            array: copy.dstArray as Handle,
            origin: [copy.dstXInBytes, copy.dstY, copy.dstZ],
            pitch: copy.dstPitch,
            height: copy.dstHeight,
        };
        let from = Described {
            memory_type: copy.srcMemoryType,
            host: copy.srcHost as u64,
            device: copy.srcDevice,
            array: copy.srcArray as Handle,
            origin: [copy.srcXInBytes, copy.srcY, copy.srcZ],
            pitch: copy.srcPitch,
            height: copy.srcHeight,
        };
        Request {
            sides: [to, from].map(Given::Described),
            extent: [copy.WidthInBytes, copy.Height, copy.Depth].map(|each| each as u64),
            peers: None,
        }
    }};
}

impl Request {
    fn between(self, to: Handle, from: Handle) -> Self {
        let peers = Some([to, from]);
        Request { peers, ..self }
    }

    fn operand(&self, call: &Call, stream: Target, index: usize) -> Outcome<Operand> {
        let (site, extent) = (stream.site, self.extent);
        let operand = match &self.sides[index] {
            &Given::Flat(kind, address) => {
                Operand::of_type(call, site, kind, Layout::dense(address, extent), extent)
            }
            Given::Described(side) => Operand::described(call, site, side, extent),
        }?;
        match self.peers {
            Some(peers) => operand.check_device(call, call.site(peers[index])?),
            None => operand.check_pool_access(call, site, index == 0),
        }?;
        Ok(operand)
    }

    /// Queues the copy, and blocks as far as the real driver does. No stream means the call without `Async`.
    fn run(self, call: &mut Call, given: Option<Handle>) -> Outcome {
        use Residence::{Device, Pageable, Pinned};
        let stream = call.work_target(given.unwrap_or(LEGACY))?;
        if given.is_none() {
            call.forbid_unseen_call()?;
        }
        if self.peers.is_some() {
            call.forbid_capture(stream)?;
        }
        let extent = self.extent;
        if extent.contains(&0) {
            return Ok(());
        }
        let (to, from) = (
            self.operand(call, stream, 0)?,
            self.operand(call, stream, 1)?,
        );

        let mut source = Source::Memory(from.side);
        let blocks = match (to.residence, from.residence) {
            _ if stream.capture.is_some() => false,
            (Device, Device) => false,
            (Device, Pageable) => {
                // The bytes are staged, and may reach the device after even the blocking call has returned.
                if given.is_none() {
                    call.synchronize_stream(stream)?;
                }
                let name = call.name;
                source = call.read_now(name, from.side, extent)?;
                false
            }
            (Device, Pinned) | (Pinned, Device) => given.is_none(),
            (Pageable, _) | (Pinned, Pinned | Pageable) => true,
        };

        // Without a stream, a `Peer` copy is in the legacy stream's order in both of its contexts too.
        let contexts = self.peers.filter(|_| given.is_none()).into_iter().flatten();
        let legacy: Vec<Target> = contexts
            .map(|each| call.legacy_stream(each))
            .collect::<Outcome<_>>()?;
        for &other in &legacy {
            order(call, other, stream)?;
        }
        let (to, from) = (to.side, source);
        call.submit(
            stream,
            Action::Transfer(vec![Transfer { to, from, extent }]),
        )?;
        for &other in &legacy {
            order(call, stream, other)?;
        }
        if blocks {
            call.synchronize_stream(stream)
        } else {
            Ok(())
        }
    }
}

fn order(call: &mut Call, first: Target, then: Target) -> Outcome {
    let end = call.end_of(first)?;
    call.wait_for(then, &end)
}

pub(super) fn cuMemcpy(call: &mut Call, to: u64, from: u64, size: u64) -> Outcome {
    flat((UNIFIED, to), (UNIFIED, from), size).run(call, None)
}

pub(super) fn cuMemcpyAsync(
    call: &mut Call,
    to: u64,
    from: u64,
    size: u64,
    stream: Handle,
) -> Outcome {
    flat((UNIFIED, to), (UNIFIED, from), size).run(call, Some(stream))
}

pub(super) fn cuMemcpyHtoD_v2(call: &mut Call, to: u64, from: u64, size: u64) -> Outcome {
    flat((DEVICE, to), (HOST, from), size).run(call, None)
}

pub(super) fn cuMemcpyHtoDAsync_v2(
    call: &mut Call,
    to: u64,
    from: u64,
    size: u64,
    stream: Handle,
) -> Outcome {
    flat((DEVICE, to), (HOST, from), size).run(call, Some(stream))
}

pub(super) fn cuMemcpyDtoH_v2(call: &mut Call, to: u64, from: u64, size: u64) -> Outcome {
    flat((HOST, to), (DEVICE, from), size).run(call, None)
}

pub(super) fn cuMemcpyDtoHAsync_v2(
    call: &mut Call,
    to: u64,
    from: u64,
    size: u64,
    stream: Handle,
) -> Outcome {
    flat((HOST, to), (DEVICE, from), size).run(call, Some(stream))
}

pub(super) fn cuMemcpyDtoD_v2(call: &mut Call, to: u64, from: u64, size: u64) -> Outcome {
    flat((DEVICE, to), (DEVICE, from), size).run(call, None)
}

pub(super) fn cuMemcpyDtoDAsync_v2(
    call: &mut Call,
    to: u64,
    from: u64,
    size: u64,
    stream: Handle,
) -> Outcome {
    flat((DEVICE, to), (DEVICE, from), size).run(call, Some(stream))
}

pub(super) fn cuMemcpy2DAsync_v2(call: &mut Call, copy: &CUDA_MEMCPY2D, stream: Handle) -> Outcome {
    macro_rules! deepen {
        ($($field:ident)*) => {
            CUDA_MEMCPY3D { $($field: copy.$field,)* Depth: 1, ..Default::default() }
        };
    }
    let copy = deepen!(
        srcXInBytes srcY srcMemoryType srcHost srcDevice srcArray srcPitch
        dstXInBytes dstY dstMemoryType dstHost dstDevice dstArray dstPitch WidthInBytes Height
    );
    cuMemcpy3DAsync_v2(call, &copy, stream)
}

pub(super) fn cuMemcpy3D_v2(call: &mut Call, copy: &CUDA_MEMCPY3D) -> Outcome {
    plain_box(copy)?.run(call, None)
}

pub(super) fn cuMemcpy3DAsync_v2(call: &mut Call, copy: &CUDA_MEMCPY3D, stream: Handle) -> Outcome {
    plain_box(copy)?.run(call, Some(stream))
}

fn plain_box(copy: &CUDA_MEMCPY3D) -> Outcome<Request> {
    Ok(boxed!(copy))
}

fn peer_box(copy: &CUDA_MEMCPY3D_PEER) -> Outcome<Request> {
    Ok(boxed!(copy).between(copy.dstContext as Handle, copy.srcContext as Handle))
}

pub(super) fn cuMemcpyPeer(
    call: &mut Call,
    to: u64,
    to_context: Handle,
    from: u64,
    from_context: Handle,
    size: u64,
) -> Outcome {
    let request = flat((DEVICE, to), (DEVICE, from), size);
    request.between(to_context, from_context).run(call, None)
}

pub(super) fn cuMemcpyPeerAsync(
    call: &mut Call,
    to: u64,
    to_context: Handle,
    from: u64,
    from_context: Handle,
    size: u64,
    stream: Handle,
) -> Outcome {
    let request = flat((DEVICE, to), (DEVICE, from), size);
    request
        .between(to_context, from_context)
        .run(call, Some(stream))
}

pub(super) fn cuMemcpy3DPeer(call: &mut Call, copy: &CUDA_MEMCPY3D_PEER) -> Outcome {
    peer_box(copy)?.run(call, None)
}

pub(super) fn cuMemcpy3DPeerAsync(
    call: &mut Call,
    copy: &CUDA_MEMCPY3D_PEER,
    stream: Handle,
) -> Outcome {
    peer_box(copy)?.run(call, Some(stream))
}
