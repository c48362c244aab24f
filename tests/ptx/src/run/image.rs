//! Samples textures, and reads and writes surfaces.

use super::thread::{pack, unpack};
use crate::code::{ImageAccess, ImageOp, Outside, Reg};
use crate::{AddressMode, Fault, Format, Image, Memory};

/// The four channels of a texel, as they go into registers.
type Texel = [u32; 4];

/// Runs a texture or surface instruction.
pub fn access(op: &ImageOp, registers: &mut [u64], memory: &mut dyn Memory) -> Result<(), Fault> {
    let handle = registers[op.handle as usize];
    let image = memory.image(handle)?;
    let channel = channel_bytes(image.format);
    if !matches!((channel, image.channels), (1 | 2 | 4, 1..=4)) {
        return Err(Fault::InvalidLaunch(format!(
            "an image has {} channels of {:?}",
            image.channels, image.format
        )));
    }
    let integer = |register: Reg| i64::from(registers[register as usize] as i32);
    let float = |register: Reg| f32::from_bits(registers[register as usize] as u32);
    let mut position = [0; 3];
    for (axis, &register) in op.coordinates.iter().enumerate() {
        position[axis] = integer(register);
    }
    position[2] = op.layer.map_or(position[2], integer);

    match op.access {
        ImageAccess::Texture {
            integer_coordinates,
            level,
        } => {
            let layer = op.layer.map_or(0, |layer| {
                (integer(layer) as usize).min(image.extent[2].max(1) - 1)
            });
            let mut texture = Texture {
                memory,
                handle,
                image,
                layer,
            };
            let texel = if integer_coordinates {
                // Integer coordinates ignore the address mode, and read zero outside.
                let inside =
                    (0..3).all(|axis| (0..texture.extent(0, axis)).contains(&position[axis]));
                if inside {
                    texture.fetch(0, position.map(|index| index as usize))?
                } else {
                    [0; 4]
                }
            } else {
                let coordinates: Vec<_> = op
                    .coordinates
                    .iter()
                    .map(|&register| float(register))
                    .collect();
                texture.sample(&coordinates, level.map(float))?
            };
            for (&dst, value) in op.values.iter().zip(texel) {
                registers[dst as usize] = value.into();
            }
            Ok(())
        }
        ImageAccess::Surface { store, ty, outside } => {
            let row = image.extent[0] * channel * image.channels;
            let at = locate(
                handle,
                position,
                ty.bytes() * op.values.len(),
                [row, image.extent[1], image.extent[2]],
                outside,
            )?;
            if store {
                pack(ty, &op.values, registers, |bytes| {
                    at.map_or(Ok(()), |at| memory.store_image(handle, at, bytes))
                })
            } else {
                unpack(ty, &op.values, registers, |_, bytes| {
                    at.map_or(Ok(()), |at| memory.load_image(handle, 0, at, bytes))
                })
            }
        }
    }
}

/// Where a surface access of `size` bytes goes, or `None` if it is dropped. The first axis is in bytes.
fn locate(
    handle: u64,
    position: [i64; 3],
    size: usize,
    extent: [usize; 3],
    outside: Outside,
) -> Result<Option<[usize; 3]>, Fault> {
    if position[0] % size as i64 != 0 {
        return Err(Fault::MisalignedAddress(position[0] as u64));
    }
    let last = [
        ((extent[0] / size) as i64 - 1) * size as i64,
        extent[1].max(1) as i64 - 1,
        extent[2].max(1) as i64 - 1,
    ];
    let inside = (0..3).all(|axis| (0..=last[axis]).contains(&position[axis]));
    if inside || (matches!(outside, Outside::Clamp) && last[0] >= 0) {
        Ok(Some(
            [0, 1, 2].map(|axis| position[axis].clamp(0, last[axis]) as usize),
        ))
    } else if matches!(outside, Outside::Zero) {
        Ok(None)
    } else {
        Err(Fault::IllegalAddress(handle))
    }
}

/// One layer of a texture object.
struct Texture<'a> {
    memory: &'a mut dyn Memory,
    handle: u64,
    image: Image,
    layer: usize,
}

impl Texture<'_> {
    fn extent(&self, level: u32, axis: usize) -> i64 {
        self.image.extent[axis].unbounded_shr(level).max(1) as i64
    }

    /// Whether the kernel gets floats. Integers cannot be interpolated.
    fn gives_floats(&self) -> bool {
        let format = self.image.format;
        matches!(format, Format::Float(_))
            || (!self.image.sampler.read_as_integer && channel_bytes(format) < 4)
    }

    fn sample(&mut self, coordinates: &[f32], level: Option<f32>) -> Result<Texel, Fault> {
        let sampler = self.image.sampler;
        let [lowest, highest] = sampler.level_clamp;
        let level = level.map_or(0.0, |level| {
            (level + sampler.level_bias).max(lowest).min(highest)
        });
        let level = level
            .max(0.0)
            .min(self.image.levels.saturating_sub(1) as f32);
        let at = [0, 0, self.layer];
        if sampler.linear_levels && self.gives_floats() {
            self.interpolate(level, |texture, level| {
                texture.filter(level as u32, coordinates, at)
            })
        } else {
            self.filter(level.round() as u32, coordinates, at)
        }
    }

    /// Resolves the last of `coordinates` into `at`, and then the others.
    fn filter(&mut self, level: u32, coordinates: &[f32], at: [usize; 3]) -> Result<Texel, Fault> {
        let Some((&coordinate, rest)) = coordinates.split_last() else {
            return self.fetch(level, at);
        };
        let (axis, sampler) = (rest.len(), self.image.sampler);
        let size = self.extent(level, axis);
        let read = |texture: &mut Self, index: i64| {
            let index = match sampler.address[axis] {
                AddressMode::Border if !(0..size).contains(&index) => {
                    return Ok(sampler.border.map(f32::to_bits));
                }
                AddressMode::Wrap if sampler.normalized_coordinates => index.rem_euclid(size),
                AddressMode::Mirror if sampler.normalized_coordinates => {
                    let folded = index.rem_euclid(2 * size);
                    folded.min(2 * size - 1 - folded)
                }
                _ => index.clamp(0, size - 1),
            };
            let mut at = at;
            at[axis] = index as usize;
            texture.filter(level, rest, at)
        };
        let position = if sampler.normalized_coordinates {
            coordinate * size as f32
        } else {
            coordinate
        };
        if sampler.linear && self.gives_floats() {
            self.interpolate(position - 0.5, read)
        } else {
            read(self, position.floor() as i64)
        }
    }

    /// Blends what `read` gives at the whole numbers around `position`. A GPU's weights have 8 bits.
    fn interpolate(
        &mut self,
        position: f32,
        read: impl Fn(&mut Self, i64) -> Result<Texel, Fault>,
    ) -> Result<Texel, Fault> {
        let (index, weight) = (
            position.floor() as i64,
            ((position - position.floor()) * 256.0).round() / 256.0,
        );
        let low = read(self, index)?;
        if weight == 0.0 {
            return Ok(low);
        }
        let high = read(self, index.saturating_add(1))?;
        let blend = |low, high| {
            (f32::from_bits(low) * (1.0 - weight) + f32::from_bits(high) * weight).to_bits()
        };
        Ok(std::array::from_fn(|channel| {
            blend(low[channel], high[channel])
        }))
    }

    fn fetch(&mut self, level: u32, [x, y, z]: [usize; 3]) -> Result<Texel, Fault> {
        let (format, scaled) = (self.image.format, self.gives_floats());
        let size = channel_bytes(format);
        let bytes = &mut [0; 16][..size * self.image.channels];
        self.memory
            .load_image(self.handle, level, [x * bytes.len(), y, z], bytes)?;
        let mut texel = [0; 4];
        for (channel, bytes) in texel.iter_mut().zip(bytes.chunks(size)) {
            let unused = 32 - 8 * size;
            let bits = bytes
                .iter()
                .rfold(0, |bits, &byte| (bits << 8) | u32::from(byte));
            let signed = (bits << unused) as i32 >> unused;
            *channel = match format {
                Format::Unsigned(_) if scaled => {
                    (bits as f32 / (u32::MAX >> unused) as f32).to_bits()
                }
                Format::Signed(_) if scaled => (signed as f32 / (i32::MAX >> unused) as f32)
                    .max(-1.0)
                    .to_bits(),
                Format::Signed(_) => signed as u32,
                Format::Float(2) => widen_half(bits),
                _ => bits,
            };
        }
        Ok(texel)
    }
}

fn channel_bytes(format: Format) -> usize {
    let (Format::Unsigned(bytes) | Format::Signed(bytes) | Format::Float(bytes)) = format;
    bytes
}

/// The bits of the `f32` that equals a 16-bit float.
fn widen_half(half: u32) -> u32 {
    let (sign, magnitude) = ((half & 0x8000) << 16, (half & 0x7fff) << 13);
    // Multiplying by 2^112 corrects the exponent's bias, for subnormals too.
    let finite = (f32::from_bits(magnitude) * f32::from_bits((127 + 112) << 23)).to_bits();
    sign | if half & 0x7c00 == 0x7c00 {
        magnitude | 0x7f80_0000
    } else {
        finite
    }
}
