//! A framework's operation: allocate the result, launch with three tensors, and drop an input.

use std::mem::replace;

use anyhow::{Context as _, Result, ensure};
use cuda_safe::{Describe, DynLayout, Fields, LaunchConfig, SharedBuffer, Stream};
use cudarc::driver::{CudaSlice, DevicePtr, DevicePtrMut, DeviceRepr, PushKernelArg};

use super::Outcome;
use super::calls::{BURST, Words, verify, words};
use crate::contest::{Contest, wall};
use crate::raw::{self, cu, parameter};
use crate::rig::{PTX, Rig};

const SHAPE: [usize; 3] = [2, 4, 4];
const LEN: usize = 32;

/// Our side's tensor.
struct Tensor {
    /// Its elements.
    data: SharedBuffer<u32>,
    /// Where they lie.
    layout: DynLayout,
}

impl Describe for Tensor {
    fn describe<'a>(&'a self, fields: &mut Fields<'a>) -> cuda_safe::Result<()> {
        fields.dyn_view(self.data.region(..)?, &self.layout)
    }
}
cuda_safe::kernel_arg!(Tensor);

/// The kernel's `DynView`, which the others fill in by hand: the address, the rank, 8 lengths and 8 strides.
#[repr(transparent)]
struct RawView([u64; 18]);

// SAFETY: it is plain words.
unsafe impl DeviceRepr for RawView {}

impl RawView {
    /// Returns that of the benchmark's shape.
    fn at(address: u64) -> Self {
        Self([address, 3, 2, 4, 4, 0, 0, 0, 0, 0, 16, 4, 1, 0, 0, 0, 0, 0])
    }
}

/// Returns the time of each step of a burst, and then waits for `stream`.
fn burst(stream: &Stream, step: impl FnMut() -> Result<()>) -> Result<f64> {
    let time = wall(BURST, step)?;
    stream.synchronize()?;
    Ok(time)
}

/// Each step adds the weights to the last one's result.
pub fn run(rig: &Rig, _: &str) -> Result<Outcome> {
    let (add, config) = (
        rig.module.function("add_tensors")?,
        LaunchConfig::new(1, LEN),
    );
    let values = words(1, LEN as u32);
    let expected = Vec::from_iter(values.iter().map(|word| word.wrapping_mul(BURST + 1)));
    // A stream whose raw handle has been given out is asked about captures before each free.
    let stream = rig.context.new_stream()?;
    let upload = || -> Result<_> {
        let (data, layout) = (stream.upload(&values)?.into_shared(), SHAPE.into());
        Ok(Tensor { data, layout })
    };
    let (weights, mut result) = (upload()?, stream.zeroed::<u32>(LEN)?);
    let pool = rig.context.pool().as_raw()?.context("it needs a pool")?;
    let (bytes, on) = (size_of::<[u32; LEN]>(), rig.stream.as_raw());

    let mut contest = Contest::new(&mut result);
    contest.add("ours", |result| {
        let mut input = upload()?;
        let time = burst(&stream, || {
            let mut output = Tensor {
                // SAFETY: the launch writes every element.
                data: unsafe { stream.uninit(input.layout.len()) }?.into_shared(),
                layout: input.layout.clone(),
            };
            // SAFETY: each thread has its own element of the three tensors.
            unsafe { stream.launch(&add, config, (&mut output, &input, &weights)) }?;
            input = output;
            Ok(())
        });
        stream.copy(result, &input.data)?;
        stream.synchronize()?;
        time
    });
    // SAFETY: each allocation has the bytes that are used, and is freed once, after its last use.
    contest.add("driver", |result| unsafe {
        let (mut input, weights) = (0, weights.data.as_raw());
        cu!(cuMemAllocFromPoolAsync(&mut input, bytes, pool, on))?;
        cu!(cuMemcpyDtoDAsync_v2(input, weights, bytes, on))?;
        let time = burst(&rig.stream, || {
            let mut output = 0;
            cu!(cuMemAllocFromPoolAsync(&mut output, bytes, pool, on))?;
            let views = [output, input, weights].map(RawView::at);
            raw::launch(&rig.stream, &add, config, views.each_ref().map(parameter))?;
            cu!(cuMemFreeAsync(replace(&mut input, output), on))
        });
        cu!(cuMemcpyDtoDAsync_v2(result.as_raw(), input, bytes, on))?;
        cu!(cuMemFreeAsync(input, on))?;
        raw::synchronize(&rig.stream).and(time)
    });
    contest.check(
        |result| Ok(stream.fill(result, 0).and_then(|()| stream.synchronize())?),
        |result| verify(&stream, &*result, &expected),
    )?;
    contest.invite("cudarc", |_| with_cudarc(rig, &values, &expected));
    Ok(contest.run(rig.rounds(2.0, 101))?.into())
}

/// Returns cudarc's turn, which it tracks with events since a second stream exists.
fn with_cudarc(
    rig: &Rig,
    values: &[u32],
    expected: &[u32],
) -> Result<impl FnMut(&mut Words) -> Result<f64> + use<>> {
    let stream = rig.cudarc()?;
    let second = stream.context().new_stream()?;
    let module = stream.context().load_module(PTX.into())?;
    let (add, weights) = (
        module.load_function("add_tensors")?,
        stream.clone_htod(values)?,
    );
    let config = cudarc::driver::LaunchConfig {
        grid_dim: (1, 1, 1),
        block_dim: (LEN as u32, 1, 1),
        shared_mem_bytes: 0,
    };
    let turn = move || -> Result<(f64, Vec<u32>)> {
        let (_alive, mut input) = (&second, stream.clone_dtod(&weights)?);
        let time = wall(BURST, || {
            // SAFETY: the launch writes every element.
            let mut output: CudaSlice<u32> = unsafe { stream.alloc(LEN) }?;
            let pointers = [
                output.device_ptr_mut(&stream),
                input.device_ptr(&stream),
                weights.device_ptr(&stream),
            ];
            let [sum, a, b] = pointers.each_ref().map(|pointer| RawView::at(pointer.0));
            // SAFETY: each thread has its own element of the three tensors.
            unsafe {
                stream
                    .launch_builder(&add)
                    .arg(&sum)
                    .arg(&a)
                    .arg(&b)
                    .launch(config)
            }?;
            drop(pointers);
            input = output;
            Ok(())
        })?;
        let result = stream.clone_dtoh(&input)?;
        stream.synchronize()?;
        Ok((time, result))
    };
    ensure!(turn()?.1 == expected, "its result is wrong");
    Ok(move |_: &mut Words| Ok(turn()?.0))
}
