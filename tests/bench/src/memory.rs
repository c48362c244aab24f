//! A source and a destination of each kind, and both ways to copy between them.

use std::cell::RefMut;
use std::ffi::c_void;

use anyhow::{Result, ensure};
use bytemuck::{Pod, cast_slice, cast_slice_mut};
use cuda_safe::sys::{CUDA_MEMCPY3D, CUmemorytype};
use cuda_safe::{DeviceBuffer, Engine, Layout, PinnedBuffer, Stream, View, ViewMut};

use crate::block::{Block, POISON, Window};
use crate::raw::{self, cu};
use crate::rig::Rig;

/// Where a copy goes. At least one side is on the device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    /// From the device to the device.
    Device,
    /// From pinned memory to the device.
    FromPinned,
    /// From the device to pinned memory.
    ToPinned,
    /// From ordinary host memory to the device.
    FromPageable,
    /// From the device to ordinary host memory.
    ToPageable,
}

/// Memory of each kind. Every source holds the rig's random data.
pub struct Memory<'a, T> {
    /// The stream of our copies.
    pub stream: &'a Stream,
    /// The stream of the raw calls.
    raw_stream: &'a Stream,
    /// The pageable source.
    pub random: &'a [T],
    /// The pageable destination, which also receives the device's to check it.
    pub scratch: RefMut<'a, [T]>,
    /// The source on the device.
    pub device_src: DeviceBuffer<T>,
    /// The destination on the device.
    pub device_dst: DeviceBuffer<T>,
    /// The pinned source.
    pinned_src: PinnedBuffer<T>,
    /// The pinned destination.
    pinned_dst: PinnedBuffer<T>,
}

impl<'a, T: Pod + Sync> Memory<'a, T> {
    /// Allocates room for a field on each side, but for only `pinned` elements of pinned memory.
    pub fn new(rig: &'a Rig, stream: &'a Stream, pinned: usize) -> Result<Self> {
        let mut scratch = rig.scratch.borrow_mut();
        scratch.resize(rig.random().len(), f64::NAN);
        let random = cast_slice(rig.random());
        let mut pinned_src = rig.context.zeroed_pinned(pinned)?;
        pinned_src.write()?.copy_from_slice(&random[..pinned]);
        let (device_src, device_dst) = (stream.upload(random)?, stream.zeroed(random.len())?);
        stream.synchronize()?;
        Ok(Self {
            stream,
            raw_stream: &rig.stream,
            random,
            scratch: RefMut::map(scratch, |scratch| cast_slice_mut(scratch)),
            device_src,
            device_dst,
            pinned_src,
            pinned_dst: rig.context.zeroed_pinned(pinned)?,
        })
    }

    /// Queues the copy through cuda-safe, from regions or slices if it is flat.
    pub fn ours(&mut self, route: Route, block: &Block) -> Result<()> {
        let stream = self.stream;
        if !block.is_flat() {
            let (dst, src) = self.views(route, block)?;
            return Ok(stream.copy(dst, src)?);
        }
        let [to, from] =
            [block.dst, block.src].map(|side| side.offset..side.offset + block.shape[2]);
        let (dst, src) = (&mut self.device_dst, &self.device_src);
        Ok(match route {
            Route::Device => stream.copy(dst.region_mut(to)?, src.region(from)?),
            Route::FromPinned => stream.copy(dst.region_mut(to)?, self.pinned_src.region(from)?),
            Route::ToPinned => stream.copy(self.pinned_dst.region_mut(to)?, src.region(from)?),
            Route::FromPageable => stream.copy(dst.region_mut(to)?, &self.random[from]),
            Route::ToPageable => stream.copy(&mut self.scratch[to], src.region(from)?),
        }?)
    }

    /// Returns the engine that cuda-safe chooses.
    pub fn engine(&mut self, route: Route, block: &Block) -> Result<Engine> {
        let stream = self.stream;
        let (dst, src) = self.views(route, block)?;
        Ok(stream.copy_engine(dst, src, None)?)
    }

    /// Returns both sides, or an error if one is out of bounds.
    fn views(
        &mut self,
        route: Route,
        block: &Block,
    ) -> Result<(ViewMut<'_, T, 3>, View<'_, T, 3>)> {
        let cut = |side: Window| (side.offset.., Layout::strided(block.shape, side.strides));
        let (from, layout) = cut(block.dst);
        let dst = match route {
            Route::ToPageable => ViewMut::from_slice(&mut self.scratch[from], layout),
            Route::ToPinned => self.pinned_dst.region_mut(from)?.view_mut(layout),
            _ => self.device_dst.region_mut(from)?.view_mut(layout),
        };
        let (from, layout) = cut(block.src);
        let src = match route {
            Route::FromPageable => View::from_slice(&self.random[from], layout),
            Route::FromPinned => self.pinned_src.region(from)?.view(layout),
            _ => self.device_src.region(from)?.view(layout),
        };
        Ok((dst?, src?))
    }

    /// Prepares the driver's one call for a copy of whole rows.
    pub fn driver(&mut self, route: Route, block: &Block) -> Result<DriverCall> {
        self.views(route, block)?;
        let dst = match route {
            Route::ToPageable => self.scratch.as_mut_ptr() as u64,
            Route::ToPinned => self.pinned_dst.write()?.as_mut_ptr() as u64,
            _ => self.device_dst.as_raw(),
        };
        let src = match route {
            Route::FromPageable => self.random.as_ptr() as u64,
            Route::FromPinned => self.pinned_src.read()?.as_ptr() as u64,
            _ => self.device_src.as_raw(),
        };
        Ok(DriverCall::new::<T>(route, block, dst, src))
    }

    /// Fills the destination with poison.
    pub fn spoil(&mut self, route: Route, block: &Block) -> Result<()> {
        let len = block.checked_len();
        match route {
            Route::ToPageable => cast_slice_mut(&mut self.scratch[..len]).fill(POISON),
            Route::ToPinned => cast_slice_mut(&mut self.pinned_dst.write()?[..len]).fill(POISON),
            _ => {
                let (dst, bytes) = (
                    self.device_dst.region(..len)?.as_raw(),
                    len * size_of::<T>(),
                );
                // SAFETY: the bytes are those of a region, and no copy is running.
                unsafe {
                    cu!(cuMemsetD8Async(
                        dst,
                        POISON,
                        bytes,
                        self.raw_stream.as_raw()
                    ))
                }?;
            }
        }
        raw::synchronize(self.raw_stream)
    }

    /// Fails unless the copy, and nothing else, has been written.
    pub fn verify(&mut self, route: Route, block: &Block) -> Result<()> {
        let len = block.checked_len();
        raw::synchronize(self.raw_stream)?;
        let right = match route {
            Route::ToPinned => block.arrived(&self.pinned_dst.read()?[..len], self.random),
            Route::ToPageable => block.arrived(&self.scratch[..len], self.random),
            _ => {
                let (host, src) = (&mut self.scratch[..len], self.device_dst.as_raw());
                // SAFETY: both sides have the same length and are idle, and the call blocks.
                unsafe {
                    cu!(cuMemcpyDtoH_v2(
                        host.as_mut_ptr().cast(),
                        src,
                        size_of_val(host)
                    ))
                }?;
                block.arrived(host, self.random)
            }
        };
        ensure!(right, "the result is wrong");
        Ok(())
    }
}

/// One copy call of the driver, with its arguments worked out.
pub struct DriverCall {
    /// Which of the flat calls it is, unless it is the 3D one.
    flat: Option<Route>,
    /// The arguments of either.
    copy: CUDA_MEMCPY3D,
}

impl DriverCall {
    /// Describes `block` of elements `T`, between the allocations at `dst` and `src`.
    pub fn new<T>(route: Route, block: &Block, dst: u64, src: u64) -> Self {
        let side = |base: u64, Window { offset, strides }, on_host: bool| {
            let address = base + (offset * size_of::<T>()) as u64;
            let (kind, host, device) = match on_host {
                true => (CUmemorytype::CU_MEMORYTYPE_HOST, address, 0),
                false => (CUmemorytype::CU_MEMORYTYPE_DEVICE, 0, address),
            };
            (
                kind,
                host as *mut c_void,
                device,
                strides[1] * size_of::<T>(),
                strides[0] / strides[1],
            )
        };
        let to = side(
            dst,
            block.dst,
            matches!(route, Route::ToPinned | Route::ToPageable),
        );
        let from = side(
            src,
            block.src,
            matches!(route, Route::FromPinned | Route::FromPageable),
        );
        let copy = CUDA_MEMCPY3D {
            dstMemoryType: to.0,
            dstHost: to.1,
            dstDevice: to.2,
            dstPitch: to.3,
            dstHeight: to.4,
            srcMemoryType: from.0,
            srcHost: from.1,
            srcDevice: from.2,
            srcPitch: from.3,
            srcHeight: from.4,
            Depth: block.shape[0],
            Height: block.shape[1],
            WidthInBytes: block.shape[2] * size_of::<T>(),
            ..Default::default()
        };
        Self {
            flat: block.is_flat().then_some(route),
            copy,
        }
    }

    /// Queues the copy.
    ///
    /// # Safety
    /// Both sides must be in bounds, and be left alone until the stream has done the copy.
    #[inline]
    pub unsafe fn queue(&self, stream: &Stream) -> Result<()> {
        let (copy, bytes, stream) = (&self.copy, self.copy.WidthInBytes, stream.as_raw());
        // SAFETY: the caller's promise is the same.
        unsafe {
            match self.flat {
                None => cu!(cuMemcpy3DAsync_v2(copy, stream)),
                Some(Route::Device) => cu!(cuMemcpyDtoDAsync_v2(
                    copy.dstDevice,
                    copy.srcDevice,
                    bytes,
                    stream
                )),
                Some(Route::FromPinned | Route::FromPageable) => {
                    cu!(cuMemcpyHtoDAsync_v2(
                        copy.dstDevice,
                        copy.srcHost,
                        bytes,
                        stream
                    ))
                }
                Some(Route::ToPinned | Route::ToPageable) => {
                    cu!(cuMemcpyDtoHAsync_v2(
                        copy.dstHost,
                        copy.srcDevice,
                        bytes,
                        stream
                    ))
                }
            }
        }
    }
}
