//! The operations on tensors. Each is queued on one stream, and runs the same way in a capture.

use crate::blas::Blas;
use crate::kernels::Kernels;
use crate::tensor::{DType, Tensor};
use anyhow::Result;
use cuda_safe::{Context, ContextRegion, DeviceBuffer, LaunchConfig, Stream, View};

/// The tokens of one pass through the model: those of a prompt, or one for each text of a batch.
#[derive(Clone, Copy)]
pub struct Rows<'a> {
    pub tokens: ContextRegion<'a, u32>,
    /// Where each is in its text.
    pub positions: ContextRegion<'a, u32>,
    /// The pages of each one's text.
    pub tables: View<'a, u32, 2>,
}

pub struct Ops {
    pub stream: Stream,
    pub kernels: Kernels,
    blas: Option<Blas>,
}

/// Launches the kernel for the type of a tensor. Rust infers each view's type and rank from the kernel's parameter.
macro_rules! launch {
    ($ops:expr, $tensor:expr, $f32:ident | $bf16:ident, $($argument:expr),* $(,)?) => {
        match $tensor.dtype() {
            DType::F32 => $ops.kernels.$f32(&$ops.stream, $($argument),*),
            DType::Bf16 => $ops.kernels.$bf16(&$ops.stream, $($argument),*),
        }?
    };
}

/// Returns a grid whose blocks are one warp each.
fn warps(grid: [usize; 3]) -> LaunchConfig {
    LaunchConfig::new(grid, 32)
}

impl Ops {
    pub fn new(context: &Context, uses_cublas: bool) -> Result<Self> {
        let stream = context.new_stream()?;
        Ok(Self {
            // SAFETY: the kernels index only their spans and views, which check each index.
            kernels: unsafe { Kernels::load(context) }?,
            blas: uses_cublas.then(|| Blas::new(&stream)).transpose()?,
            stream,
        })
    }

    /// Returns the rows of `table` that `tokens` name.
    pub fn embed(&self, table: &Tensor, tokens: ContextRegion<u32>) -> Result<Tensor> {
        let out = self.result(table, &[tokens.len(), table.shape()[1]])?;
        launch!(
            self,
            out,
            embed_float | embed_nv_bfloat16,
            out.len(),
            out.view_mut()?,
            table.view()?,
            tokens
        );
        Ok(out)
    }

    pub fn rms_norm(&self, x: &Tensor, weight: &Tensor, epsilon: f32) -> Result<Tensor> {
        let (out, grid) = (self.result(x, x.shape())?, warps([x.shape()[0], 1, 1]));
        launch!(
            self,
            x,
            rms_norm_float | rms_norm_nv_bfloat16,
            grid,
            out.view_mut()?,
            x.view()?,
            weight.span()?,
            epsilon
        );
        Ok(out)
    }

    /// Returns `x` times the transpose of `weight`.
    pub fn linear(&self, x: &Tensor, weight: &Tensor) -> Result<Tensor> {
        let out = self.result(x, &[x.shape()[0], weight.shape()[0]])?;
        match &self.blas {
            Some(blas) => blas.linear(&out, x, weight)?,
            None => launch!(
                self,
                x,
                linear_float | linear_nv_bfloat16,
                out.len(),
                out.view_mut()?,
                x.view()?,
                weight.view()?
            ),
        }
        Ok(out)
    }

    /// Turns the heads of `x` by each row's position, in place.
    pub fn rotate(&self, x: &Tensor, turns: View<[f32; 2], 2>, rows: Rows) -> Result<()> {
        launch!(
            self,
            x,
            rotate_float | rotate_nv_bfloat16,
            x.len() / 2,
            x.view_mut()?,
            turns,
            rows.positions
        );
        Ok(())
    }

    /// Puts the rows' keys, or their values, into a layer's pages.
    pub fn store(&self, pages: &Tensor, x: &Tensor, rows: Rows) -> Result<()> {
        launch!(
            self,
            x,
            store_float | store_nv_bfloat16,
            x.len(),
            pages.view_mut()?,
            x.view()?,
            rows.positions,
            rows.tables
        );
        Ok(())
    }

    /// Returns each row's attention to its text, up to its own position.
    pub fn attend(
        &self,
        queries: &Tensor,
        keys: &Tensor,
        values: &Tensor,
        rows: Rows,
    ) -> Result<Tensor> {
        let (out, shape) = (self.result(queries, queries.shape())?, queries.shape());
        launch!(
            self,
            out,
            attend_float | attend_nv_bfloat16,
            warps([shape[0], shape[1], shape[2].div_ceil(32)]),
            out.view_mut()?,
            queries.view()?,
            keys.view()?,
            values.view()?,
            rows.positions,
            rows.tables,
        );
        Ok(out)
    }

    /// Adds `term` to `sum`, in place.
    pub fn add(&self, sum: &Tensor, term: &Tensor) -> Result<()> {
        launch!(
            self,
            sum,
            add_float | add_nv_bfloat16,
            sum.len(),
            sum.span_mut()?,
            term.span()?
        );
        Ok(())
    }

    /// Replaces `gate` by its SiLU times `up`.
    pub fn swiglu(&self, gate: &Tensor, up: &Tensor) -> Result<()> {
        launch!(
            self,
            gate,
            swiglu_float | swiglu_nv_bfloat16,
            gate.len(),
            gate.span_mut()?,
            up.span()?
        );
        Ok(())
    }

    /// Returns each row's likeliest token.
    pub fn argmax(&self, logits: &Tensor) -> Result<DeviceBuffer<u32>> {
        let rows = logits.shape()[0];
        let mut tokens = self.stream.zeroed(rows)?;
        launch!(
            self,
            logits,
            argmax_float | argmax_nv_bfloat16,
            warps([rows, 1, 1]),
            &mut tokens,
            logits.view()?
        );
        Ok(tokens)
    }

    fn result(&self, like: &Tensor, shape: &[usize]) -> Result<Tensor> {
        Tensor::zeros(&self.stream, like.dtype(), shape)
    }
}
