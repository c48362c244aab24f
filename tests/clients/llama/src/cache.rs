//! The keys and values of all texts, in pages.

use crate::config::Config;
use crate::tensor::{DType, Tensor};
use anyhow::{Result, ensure};
use cuda_safe::{ContextRegionMut, Partial, Stream};

pub struct Cache {
    /// Its axes are the page, the layer, keys or values, the slot, the head and the element. So a page is one range.
    all: Tensor,
    free: Vec<u32>,
}

impl Cache {
    /// Allocates `pages` pages of `page_len` positions.
    pub fn new(
        stream: &Stream,
        config: &Config,
        dtype: DType,
        pages: usize,
        page_len: usize,
    ) -> Result<Self> {
        let shape = [
            pages,
            config.layers,
            2,
            page_len,
            config.kv_heads,
            config.head_width,
        ];
        Ok(Self {
            all: Tensor::zeros(stream, dtype, &shape)?,
            free: (0..pages.try_into()?).collect(),
        })
    }

    /// Returns a layer's keys and its values, in all pages.
    pub fn layer(&self, layer: usize) -> Result<(Tensor, Tensor)> {
        let both = self.all.select(1, layer)?;
        Ok((both.select(1, 0)?, both.select(1, 1)?))
    }

    /// Takes the pages for texts of these lengths, all or none.
    pub fn take(&mut self, lens: impl Iterator<Item = usize>) -> Result<Vec<Vec<u32>>> {
        let counts = Vec::from_iter(lens.map(|len| len.div_ceil(self.all.shape()[3])));
        ensure!(
            counts.iter().sum::<usize>() <= self.free.len(),
            "the cache is full"
        );
        let take = |count| self.free.split_off(self.free.len() - count);
        Ok(counts.into_iter().map(take).collect())
    }

    /// The pages can be taken again at once, since their next use is ordered after their last.
    pub fn give_back(&mut self, tables: Vec<Vec<u32>>) {
        self.free.extend(tables.into_iter().flatten());
    }

    /// Returns the whole cache, of which only these pages are used.
    pub fn only(&self, tables: &[Vec<u32>]) -> Result<Partial<ContextRegionMut<'_, u8>>> {
        let whole = self.all.bytes_mut()?;
        let size = whole.len() / self.all.shape()[0];
        let bytes = |&page: &u32| page as usize * size..(page as usize + 1) * size;
        Ok(Partial::new(whole).writes(tables.iter().flatten().map(bytes))?)
    }
}
