//! A copy of rows of bytes between fresh allocations, for tables of chosen layouts.

use super::support::{assert_same, noise};
use cuda_safe::{
    CopyOptions, DeviceBuffer, Engine, Layout, PinnedBuffer, Result, Stream, View, ViewMut,
};

const GUARD: usize = 256;

#[derive(Clone, Copy, Debug)]
pub enum Kind {
    Host,
    Pinned,
    Device,
}

/// The misalignment of a side, and its strides in bytes.
pub type Side = (usize, [usize; 3]);

/// Rows of `width` bytes along three axes.
#[derive(Clone, Copy, Debug)]
pub struct Rows {
    pub shape: [usize; 3],
    pub width: usize,
    pub dst: Side,
    pub src: Side,
}

enum Memory {
    Host(Vec<u8>),
    Pinned(PinnedBuffer<u8>),
    Device(DeviceBuffer<u8>),
}

impl Memory {
    fn new(kind: Kind, stream: &Stream, bytes: &[u8]) -> Result<Self> {
        Ok(match kind {
            Kind::Host => Self::Host(bytes.to_vec()),
            Kind::Pinned => {
                let mut pinned = stream.context().zeroed_pinned(bytes.len())?;
                pinned.write()?.copy_from_slice(bytes);
                Self::Pinned(pinned)
            }
            Kind::Device => {
                let mut buffer = stream.zeroed(bytes.len())?;
                stream.copy_with(&mut buffer, bytes, CopyOptions::driver_only())?;
                Self::Device(buffer)
            }
        })
    }

    fn view(&self, start: usize, layout: Layout<4>) -> Result<View<'_, u8, 4>> {
        match self {
            Self::Host(bytes) => View::from_slice(&bytes[start..], layout),
            Self::Pinned(buffer) => buffer.region(start..)?.view(layout),
            Self::Device(buffer) => buffer.region(start..)?.view(layout),
        }
    }

    fn view_mut(&mut self, start: usize, layout: Layout<4>) -> Result<ViewMut<'_, u8, 4>> {
        match self {
            Self::Host(bytes) => ViewMut::from_slice(&mut bytes[start..], layout),
            Self::Pinned(buffer) => buffer.region_mut(start..)?.view_mut(layout),
            Self::Device(buffer) => buffer.region_mut(start..)?.view_mut(layout),
        }
    }

    fn into_bytes(self, stream: &Stream) -> Result<Vec<u8>> {
        match self {
            Self::Host(bytes) => Ok(bytes),
            Self::Pinned(buffer) => Ok(buffer.read()?.to_vec()),
            Self::Device(buffer) => {
                let mut bytes = vec![0; buffer.len()];
                stream.copy_with(&mut bytes, &buffer, CopyOptions::driver_only())?;
                Ok(bytes)
            }
        }
    }
}

/// Where a copy runs: on `stream`, with each side in the context of the stream beside it.
#[derive(Clone, Copy, Debug)]
pub struct Route<'a> {
    pub stream: &'a Stream,
    pub dst: (Kind, &'a Stream),
    pub src: (Kind, &'a Stream),
    pub options: Option<CopyOptions>,
}

impl<'a> Route<'a> {
    pub fn new(stream: &'a Stream, dst: Kind, src: Kind) -> Self {
        Self {
            stream,
            dst: (dst, stream),
            src: (src, stream),
            options: None,
        }
    }
}

impl Rows {
    pub fn flat(width: usize, dst: usize, src: usize) -> Self {
        Self {
            shape: [1; 3],
            width,
            dst: (dst, [0; 3]),
            src: (src, [0; 3]),
        }
    }

    pub fn pitched(height: usize, width: usize, dst: usize, src: usize) -> Self {
        Self {
            shape: [1, 1, height],
            width,
            dst: (0, [0, 0, dst]),
            src: (0, [0, 0, src]),
        }
    }

    /// A C-order box of `width`-byte elements that is read with its first and last axes swapped.
    pub fn transposed(shape @ [a, b, c]: [usize; 3], width: usize) -> Self {
        let dst = (0, [b * c * width, c * width, width]);
        Self {
            shape,
            width,
            dst,
            src: (0, [width, a * width, a * b * width]),
        }
    }

    pub fn reversed(self) -> Self {
        Self {
            dst: self.src,
            src: self.dst,
            ..self
        }
    }

    fn offset((start, strides): Side, [a, b, c]: [usize; 3]) -> usize {
        GUARD + start + a * strides[0] + b * strides[1] + c * strides[2]
    }

    /// Makes the copy. Returns its engine, and the destination with what it should be.
    pub fn run(self, route: Route<'_>) -> Result<(Engine, Vec<u8>, Vec<u8>)> {
        let [a, b, c] = self.shape;
        let len = |side| Self::offset(side, [a - 1, b - 1, c - 1]) + self.width + GUARD;
        let (source, mut expected) = (noise(len(self.src)), vec![0xa5; len(self.dst)]);
        let src = Memory::new(route.src.0, route.src.1, &source)?;
        let mut dst = Memory::new(route.dst.0, route.dst.1, &expected)?;

        let layout = |(_, [x, y, z]): Side| Layout::strided([a, b, c, self.width], [x, y, z, 1]);
        let mut to = dst.view_mut(GUARD + self.dst.0, layout(self.dst))?;
        let from = src.view(GUARD + self.src.0, layout(self.src))?;
        let engine = route.stream.copy_engine(&mut to, from, route.options)?;
        match route.options {
            Some(options) => route.stream.copy_with(to, from, options)?,
            None => route.stream.copy(to, from)?,
        }

        for (i, j) in (0..a).flat_map(|i| (0..b).map(move |j| (i, j))) {
            let [mut to, mut from] = [self.dst, self.src].map(|side| Self::offset(side, [i, j, 0]));
            for _ in 0..c {
                expected[to..to + self.width].copy_from_slice(&source[from..from + self.width]);
                (to, from) = (to + self.dst.1[2], from + self.src.1[2]);
            }
        }
        Ok((engine, dst.into_bytes(route.dst.1)?, expected))
    }

    /// Checks the copy against the CPU's, guard bytes included, and returns its engine.
    pub fn check(self, route: Route<'_>) -> anyhow::Result<Engine> {
        let what = (self, route.dst.0, route.src.0, route.options);
        let (engine, found, expected) = self
            .run(route)
            .map_err(|error| anyhow::anyhow!("{what:?}: {error}"))?;
        assert_same(&found, &expected, (what, engine));
        Ok(engine)
    }
}
