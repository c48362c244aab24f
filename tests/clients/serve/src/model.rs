//! The weights: typed tensors that all live in one allocation.

#![forbid(unsafe_code)]

use std::collections::HashMap;
use std::path::Path;

use anyhow::{Context as _, Result, ensure};
use cuda_safe::{CopyBatch, Describe, DynLayout, DynView, Fields, Pod, SharedBuffer, Stream};
use half::bf16;
use safetensors::{Dtype, SafeTensors};

/// Where each tensor starts is a multiple of this.
const ALIGNMENT: usize = 256;

struct Tensor<T> {
    data: SharedBuffer<T>,
    shape: [u32; 2],
}

struct Layer {
    weight: Tensor<bf16>,
    scale: Tensor<f32>,
    bias: Option<SharedBuffer<i32>>,
}

/// The struct `Model` of `decode.cu`.
pub struct Model {
    embedding: Tensor<i8>,
    layers: [Layer; 2],
    negate: bool,
}

impl<T: Pod> Describe for Tensor<T> {
    fn describe<'a>(&'a self, fields: &mut Fields<'a>) -> cuda_safe::Result<()> {
        fields.member(&self.data)?;
        fields.value(self.shape)
    }
}

impl Describe for Layer {
    fn describe<'a>(&'a self, fields: &mut Fields<'a>) -> cuda_safe::Result<()> {
        fields.member(&self.weight)?;
        fields.member(&self.scale)?;
        fields.member(&self.bias)
    }
}

impl Describe for Model {
    fn describe<'a>(&'a self, fields: &mut Fields<'a>) -> cuda_safe::Result<()> {
        fields.member(&self.embedding)?;
        fields.member(&self.layers)?;
        fields.value(self.negate)
    }
}
cuda_safe::kernel_arg!(Model);

/// The tensors of a file by name, each with its type and its shape.
struct Arena(HashMap<String, (SharedBuffer<u8>, Dtype, DynLayout)>);

impl Arena {
    async fn load(stream: &Stream, file: &Path) -> Result<Self> {
        let contents = std::fs::read(file)?;
        let stored = SafeTensors::deserialize(&contents)?.tensors();
        let room = |bytes: usize| bytes.next_multiple_of(ALIGNMENT);
        let total = stored
            .iter()
            .map(|(_, tensor)| room(tensor.data().len()))
            .sum();
        let (arena, mut start) = (stream.zeroed::<u8>(total)?.into_shared(), 0);

        let (mut tensors, mut batch) = (HashMap::new(), CopyBatch::new());
        for (name, tensor) in &stored {
            let (data, kind) = (tensor.data(), tensor.dtype());
            let place = start..start + data.len();
            let in_bytes = DynLayout::from([tensor.shape(), &[kind.bitsize() / 8]].concat());
            let dst = arena.region_mut(place.clone())?.dyn_view_mut(&in_bytes)?;
            batch.push(dst, DynView::from_slice(data, in_bytes)?)?;
            tensors.insert(
                name.clone(),
                (arena.slice(place)?, kind, tensor.shape().into()),
            );
            start += room(data.len());
        }
        stream.copy_batch(&batch)?;
        stream.completion().await?;
        Ok(Self(tensors))
    }

    fn tensor<T: Pod>(&self, name: &str, wanted: Dtype) -> Result<Tensor<T>> {
        let (bytes, kind, layout) = self
            .0
            .get(name)
            .with_context(|| format!("{name} is missing"))?;
        ensure!(*kind == wanted, "{name} is {kind}, not {wanted}");
        let data = bytes.cast::<T>()?;
        let shape = data.region(..)?.dyn_view(layout)?.with_rank::<2>()?.shape();
        Ok(Tensor {
            data,
            shape: shape.map(|len| len as u32),
        })
    }

    fn layer(&self, index: usize) -> Result<Layer> {
        let bias = format!("{index}.bias");
        let bias = (self.0.contains_key(&bias)).then(|| self.tensor(&bias, Dtype::I32));
        Ok(Layer {
            weight: self.tensor(&format!("{index}.weight"), Dtype::BF16)?,
            scale: self.tensor(&format!("{index}.scale"), Dtype::F32)?,
            bias: bias.transpose()?.map(|bias| bias.data),
        })
    }
}

impl Model {
    /// Loads a safetensors file.
    pub async fn load(stream: &Stream, file: &Path) -> Result<Self> {
        let arena = Arena::load(stream, file).await?;
        Ok(Self {
            embedding: arena.tensor("embedding", Dtype::I8)?,
            layers: [arena.layer(0)?, arena.layer(1)?],
            negate: true,
        })
    }
}
