//! The memory that the cases reuse, set and read as plain bytes.

use super::side::{ARENA, LEVELS, Place, allocated_shape};
use bytemuck::{cast_slice, cast_slice_mut, pod_collect_to_vec};
use cuda_safe::{
    Array, DeviceBuffer, MipmappedArray, PinnedBuffer, PitchedBuffer, Pod, Result, Stream, Texel,
};
use std::any::Any;

pub trait Store: Any {
    fn set(&mut self, stream: &Stream, image: &[u8]) -> Result<()>;
    fn get(&self, stream: &Stream, len: usize) -> Result<Vec<u8>>;
}

/// Ordinary host memory that is aligned for any element.
pub type HostArena = Vec<u128>;

impl Store for HostArena {
    fn set(&mut self, _: &Stream, image: &[u8]) -> Result<()> {
        cast_slice_mut(self)[..image.len()].copy_from_slice(image);
        Ok(())
    }

    fn get(&self, _: &Stream, len: usize) -> Result<Vec<u8>> {
        Ok(cast_slice(self)[..len].to_vec())
    }
}

impl Store for PinnedBuffer<u8> {
    fn set(&mut self, _: &Stream, image: &[u8]) -> Result<()> {
        self.write()?[..image.len()].copy_from_slice(image);
        Ok(())
    }

    fn get(&self, _: &Stream, len: usize) -> Result<Vec<u8>> {
        Ok(self.read()?[..len].to_vec())
    }
}

impl Store for DeviceBuffer<u8> {
    fn set(&mut self, stream: &Stream, image: &[u8]) -> Result<()> {
        stream.copy(self.region_mut(..image.len())?, image)
    }

    fn get(&self, stream: &Stream, len: usize) -> Result<Vec<u8>> {
        stream.download(self.region(..len)?)
    }
}

macro_rules! whole {
    ($($name:ident: $bound:path),*) => {$(
        impl<T: $bound, const N: usize> Store for $name<T, N> {
            fn set(&mut self, stream: &Stream, image: &[u8]) -> Result<()> {
                stream.copy(self, &pod_collect_to_vec::<u8, T>(image))
            }

            fn get(&self, stream: &Stream, _: usize) -> Result<Vec<u8>> {
                Ok(pod_collect_to_vec(&stream.download(self)?))
            }
        }
    )*};
}
whole!(PitchedBuffer: Pod, Array: Texel);

impl<T: Texel, const N: usize> Store for MipmappedArray<T, N> {
    fn set(&mut self, stream: &Stream, image: &[u8]) -> Result<()> {
        let mut rest = &pod_collect_to_vec::<u8, T>(image)[..];
        self.levels_mut().try_for_each(|level| {
            let part;
            (part, rest) = rest.split_at(level.len());
            stream.copy(level, part)
        })
    }

    fn get(&self, stream: &Stream, _: usize) -> Result<Vec<u8>> {
        let level = |index| stream.download(self.level(index)?);
        let levels = (0..LEVELS).map(level).collect::<Result<Vec<_>>>()?;
        Ok(pod_collect_to_vec(&levels.concat()))
    }
}

fn shape<const N: usize>() -> [usize; N] {
    std::array::from_fn(|axis| allocated_shape(N)[axis])
}

pub fn allocate<T: Pod>(stream: &Stream, place: Place, rank: usize) -> Result<Box<dyn Store>> {
    Ok(match (place, rank) {
        (Place::Host, _) => Box::new(vec![0u128; ARENA / 16]),
        (Place::Pinned, _) => Box::new(stream.context().zeroed_pinned::<u8>(ARENA)?),
        (Place::Pool, _) => Box::new(stream.zeroed::<u8>(ARENA)?),
        (Place::Plain, _) => Box::new(stream.zeroed_plain::<u8>(ARENA)?),
        (_, 2) => Box::new(stream.zeroed_pitched::<T, 2>(shape())?),
        _ => Box::new(stream.zeroed_pitched::<T, 3>(shape())?),
    })
}

pub fn allocate_texels<T: Texel, const N: usize>(
    stream: &Stream,
    place: Place,
    rank: usize,
) -> Result<Box<dyn Store>> {
    Ok(match (place, rank) {
        (Place::Array, _) => Box::new(stream.zeroed_array::<T, N>(shape())?),
        (Place::Mipmap, _) => Box::new(stream.zeroed_mipmap::<T, N>(shape(), LEVELS)?),
        (Place::Layered, 2) => Box::new(stream.zeroed_layered_array::<T, 2>(shape())?),
        (Place::Layered, _) => Box::new(stream.zeroed_layered_array::<T, 3>(shape())?),
        _ => return allocate::<T>(stream, place, rank),
    })
}
