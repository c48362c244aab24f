//! All that a run needs to go on, and its file: a checkpoint in the safetensors format, which NumPy can read too.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use bytemuck::{Pod, bytes_of, cast_slice, pod_collect_to_vec};
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};

/// The method between two iterations. The fields cover the whole box, in C order.
#[derive(PartialEq)]
pub struct State {
    /// The solution so far.
    pub u: Vec<f64>,
    /// Its residual.
    pub r: Vec<f64>,
    /// The direction of the next step.
    pub p: Vec<f64>,
    /// The square of the residual's norm.
    pub r_dot_r: f64,
    /// How many there have been.
    pub iterations: u32,
}

impl State {
    /// Writes a checkpoint. It gets its name once it is whole, so a run that is killed leaves no broken one.
    pub fn save(&self, file: &Path, shape: [usize; 3]) -> Result<()> {
        let field = |cells| TensorView::new(Dtype::F64, shape.into(), cast_slice::<f64, u8>(cells));
        let number = |kind, bytes| TensorView::new(kind, Vec::new(), bytes);
        let tensors = [
            ("u", field(&self.u)?),
            ("r", field(&self.r)?),
            ("p", field(&self.p)?),
            ("r_dot_r", number(Dtype::F64, bytes_of(&self.r_dot_r))?),
            (
                "iterations",
                number(Dtype::U32, bytes_of(&self.iterations))?,
            ),
        ];
        let unfinished = file.with_extension("part");
        fs::write(&unfinished, safetensors::serialize(tensors, None)?)
            .and_then(|()| fs::rename(&unfinished, file))
            .with_context(|| format!("cannot write {}", file.display()))
    }

    /// Reads a checkpoint of a box of this shape.
    pub fn load(file: &Path, shape: [usize; 3]) -> Result<Self> {
        let read = || -> Result<_> {
            let bytes = fs::read(file)?;
            let all = SafeTensors::deserialize(&bytes)?;
            Ok(Self {
                u: elements(&all, "u", Dtype::F64, &shape)?,
                r: elements(&all, "r", Dtype::F64, &shape)?,
                p: elements(&all, "p", Dtype::F64, &shape)?,
                r_dot_r: elements(&all, "r_dot_r", Dtype::F64, &[])?[0],
                iterations: elements(&all, "iterations", Dtype::U32, &[])?[0],
            })
        };
        read().with_context(|| format!("cannot resume from {}", file.display()))
    }
}

/// Returns the elements of a tensor, which must have this type and shape.
fn elements<T: Pod>(all: &SafeTensors, name: &str, kind: Dtype, shape: &[usize]) -> Result<Vec<T>> {
    let tensor = all.tensor(name)?;
    ensure!(
        (tensor.dtype(), tensor.shape()) == (kind, shape),
        "its `{name}` is {} of shape {:?}, and this run needs {kind} of shape {shape:?}",
        tensor.dtype(),
        tensor.shape()
    );
    Ok(pod_collect_to_vec(tensor.data()))
}
