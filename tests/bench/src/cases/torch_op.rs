//! A custom operation on another library's tensors.

use anyhow::Result;
use cuda_safe::dlpark::ffi::{DLDataType, DLDevice, DLDeviceType};
use cuda_safe::dlpark::{metadata::Dynamic, versioned::Dlpack};
use cuda_safe::{DlpackTensor, Stream};

use super::Outcome;
use super::add::{Add, LEN};
use super::calls::{self, BURST, Words, words};
use crate::contest::{Contest, wall};
use crate::raw;
use crate::rig::Rig;

/// Describes a buffer as PyTorch would, with a deleter that frees the description.
fn produce(buffer: &Words) -> Result<Dlpack> {
    let mut tensor = Dynamic::compact([LEN]).initialize(Box::new(buffer.as_raw()))?;
    tensor
        .set_data(buffer.as_raw() as _)
        .set_dtype(DLDataType::U32);
    tensor.set_device(DLDevice {
        device_type: DLDeviceType::CUDA,
        device_id: 0,
    });
    // SAFETY: the buffer has these elements, and outlives the contest.
    Ok(unsafe { tensor.finish() })
}

/// Imports three tensors, launches on the producer's stream, and releases them. The driver's side reads their
/// addresses, launches, and calls their deleters at once.
pub fn run(rig: &Rig, _: &str) -> Result<Outcome> {
    let (lender, add) = (raw::ForeignStream::new()?, Add(rig.module.function("add")?));
    // SAFETY: the lender is dropped last.
    let stream = &unsafe { Stream::from_raw(&rig.context, lender.0) }?;
    let values = words(1, LEN as u32);
    let (mut sum, terms) = (
        stream.zeroed::<u32>(LEN)?,
        [stream.upload(&values)?, stream.upload(&values)?],
    );
    let burst = |sum: &Words, operation: &dyn Fn([Dlpack; 3]) -> Result<()>| {
        let three = |_| Ok([produce(sum)?, produce(&terms[0])?, produce(&terms[1])?]);
        let mut tensors = (0..BURST).map(three).collect::<Result<Vec<_>>>()?;
        let time = wall(BURST, || tensors.pop().map_or(Ok(()), operation))?;
        stream.synchronize()?;
        Ok(time)
    };

    let mut contest = Contest::new(&mut sum);
    contest.add("ours", |sum| {
        burst(sum, &|[sum, a, b]| {
            // SAFETY: all use of the buffers is on this stream.
            let import = |tensor| unsafe { DlpackTensor::<u32>::import(stream, tensor) };
            let (mut sum, a, b) = (import(sum)?, import(a)?, import(b)?);
            add.ours(stream, (sum.region_mut(..)?, a.region(..)?, b.region(..)?))
        })
    });
    contest.add("driver", |sum| {
        // SAFETY: as above, and the descriptions are valid.
        burst(sum, &|tensors| unsafe {
            add.raw(
                stream,
                tensors.each_ref().map(|each| each.tensor().data as u64),
            )
        })
    });
    let expected = Vec::from_iter(values.iter().map(|word| word.wrapping_mul(2)));
    contest.check(
        |sum| Ok(stream.fill(sum, 0)?),
        |sum| calls::verify(stream, &*sum, &expected),
    )?;
    Ok(contest.run(rig.rounds(2.0, 101))?.into())
}
