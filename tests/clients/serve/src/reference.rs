//! The model on the CPU.

use std::path::Path;

use anyhow::Result;
use half::bf16;
use safetensors::Dtype;
use safetensors::tensor::TensorView;

use crate::Sizes;

/// Every weight, as a small integer.
pub struct Reference {
    sizes: Sizes,
    embedding: Vec<i32>,
    weights: [Vec<i32>; 2],
    scales: [Vec<i32>; 2],
    /// Only the second layer has one.
    bias: Vec<i32>,
}

impl Reference {
    /// Returns a model of seeded weights.
    pub fn random(sizes: Sizes) -> Self {
        let (mut rng, width) = (fastrand::Rng::with_seed(1), sizes.width);
        let mut draw = |len: usize| Vec::from_iter((0..len).map(|_| rng.i32(-7..=7)));
        Self {
            sizes,
            embedding: draw(sizes.vocabulary * width),
            weights: [draw(width * width), draw(width * width)],
            scales: [draw(width), draw(width)],
            bias: draw(width),
        }
    }

    /// Writes it as a safetensors file with four types of element.
    pub fn save(&self, file: &Path) -> Result<()> {
        fn bytes<const N: usize>(values: &[i32], convert: fn(i32) -> [u8; N]) -> Vec<u8> {
            values.iter().copied().flat_map(convert).collect()
        }
        let brain = |value| bf16::from_f32(value as f32).to_le_bytes();
        let float = |value| (value as f32).to_le_bytes();
        let tensors = [
            (
                "embedding",
                Dtype::I8,
                bytes(&self.embedding, |value| [value as u8]),
            ),
            ("0.weight", Dtype::BF16, bytes(&self.weights[0], brain)),
            ("1.weight", Dtype::BF16, bytes(&self.weights[1], brain)),
            ("0.scale", Dtype::F32, bytes(&self.scales[0], float)),
            ("1.scale", Dtype::F32, bytes(&self.scales[1], float)),
            ("1.bias", Dtype::I32, bytes(&self.bias, i32::to_le_bytes)),
        ];
        let (mut views, width) = (Vec::new(), self.sizes.width);
        for (name, kind, data) in &tensors {
            let rows = 8 * data.len() / kind.bitsize() / width;
            views.push((name, TensorView::new(*kind, vec![rows, width], data)?));
        }
        Ok(safetensors::serialize_to_file(views, None, file)?)
    }

    /// Does what the kernel `project` does.
    pub fn entry(&self, token: u32) -> Vec<f32> {
        let width = self.sizes.width;
        let input = &self.embedding[token as usize * width..][..width];
        let mut sums = self.bias.clone();
        for (weight, scale) in self.weights.iter().zip(&self.scales) {
            for (row, value) in weight.chunks(width).zip(input) {
                for ((sum, weight), scale) in sums.iter_mut().zip(row).zip(scale) {
                    *sum += value * weight * scale;
                }
            }
        }
        sums.into_iter().map(|sum| -sum as f32).collect()
    }

    /// Does what the kernel `attend` does, given a request's entries so far.
    pub fn next_token(&self, entries: &[f32]) -> u32 {
        let fold =
            |factor: u32| move |sum: u32, value: u32| sum.wrapping_mul(factor).wrapping_add(value);
        let of_column = |column: usize| {
            let values = entries[column..].iter().step_by(self.sizes.width);
            values.map(|&value| value as i32 as u32).fold(0, fold(31))
        };
        (0..self.sizes.width).map(of_column).fold(0, fold(33)) % self.sizes.vocabulary as u32
    }
}
