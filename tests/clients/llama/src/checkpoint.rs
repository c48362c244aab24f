//! A checkpoint's weights, in one safetensors file or in several with an index.

use crate::config::read_json;
use crate::tensor::DType;
use anyhow::{Context, Result, bail, ensure};
use memmap2::Mmap;
use safetensors::tensor::Metadata;
use safetensors::{Dtype, SafeTensors};
use serde::Deserialize;
use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::path::Path;

const SINGLE: &str = "model.safetensors";
const INDEX: &str = "model.safetensors.index.json";

/// The mapped files.
pub struct Checkpoint(Vec<Shard>);

struct Shard {
    map: Mmap,
    header: Metadata,
}

#[derive(Deserialize)]
struct Index {
    weight_map: BTreeMap<String, String>,
}

impl Checkpoint {
    /// Maps the files, and checks that each is whole. Nothing may change them while this lives.
    pub fn open(folder: &Path) -> Result<Self> {
        let names = if folder.join(SINGLE).exists() {
            BTreeSet::from([SINGLE.to_owned()])
        } else if folder.join(INDEX).exists() {
            let Index { weight_map } = read_json(&folder.join(INDEX))?;
            weight_map.into_values().collect()
        } else {
            bail!("{} has neither {SINGLE} nor {INDEX}", folder.display());
        };
        let open = |name: &String| {
            let path = folder.join(name);
            Shard::open(&path).with_context(|| format!("cannot read {}", path.display()))
        };
        names.iter().map(open).collect::<Result<_>>().map(Self)
    }

    pub fn has(&self, name: &str) -> bool {
        self.0.iter().any(|shard| shard.header.info(name).is_some())
    }

    /// Returns the type and the bytes of a weight, which must have this shape.
    pub fn weight(&self, name: &str, shape: &[usize]) -> Result<(DType, &[u8])> {
        let (shard, info) = (self.0.iter())
            .find_map(|shard| Some((shard, shard.header.info(name)?)))
            .with_context(|| format!("the checkpoint has no {name}"))?;
        let dtype = match info.dtype {
            Dtype::F32 => DType::F32,
            Dtype::BF16 => DType::Bf16,
            other => bail!("{name} is {other}, and only F32 and BF16 are supported"),
        };
        ensure!(
            info.shape == shape,
            "{name} has the shape {:?}, and config.json needs {shape:?}",
            info.shape
        );
        let data = &shard.map[shard.map.len() - shard.header.data_len()..];
        Ok((dtype, &data[info.data_offsets.0..info.data_offsets.1]))
    }
}

impl Shard {
    fn open(path: &Path) -> Result<Self> {
        let file = File::open(path)?;
        // SAFETY: a checkpoint is not rewritten while it is being loaded, and the map does not outlive that.
        let map = unsafe { Mmap::map(&file) }?;
        let (_, header) = SafeTensors::read_metadata(&map)
            .with_context(|| format!("it is damaged or cut short, at {} bytes", map.len()))?;
        Ok(Self { map, header })
    }
}
