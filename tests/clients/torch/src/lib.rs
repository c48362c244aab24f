//! A Python extension whose operations take PyTorch's tensors and return ours, with no copy. They run on PyTorch's
//! current stream, also while that is being captured. `check.py` compares them with PyTorch's own.

mod exchange;

use cuda_safe::dlpark::{DlpackElement, ffi::DLDataType};
use cuda_safe::element::{Bool, Complex64, Complex128, F8E4M3Fn, F8E5M2};
use cuda_safe::{DynLayout, DynView, DynViewMut, Error, Function, Pod, Result, Stream};
use exchange::{Input, Output, context, operation};
use pyo3::prelude::*;
use std::sync::OnceLock;

fn accumulate(stream: &Stream, sum: DynViewMut<f32>, term: DynView<f32>) -> Result<()> {
    static ADD: OnceLock<Function> = OnceLock::new();
    if ADD.get().is_none() {
        let _ = ADD.set(
            context()?
                .load_ptx(include_str!("add.ptx"))?
                .function("add")?,
        );
    }
    let (add, len) = (ADD.get().expect("it has been loaded"), sum.len());
    if sum.shape() != term.shape() {
        return Err(Error::other(format!(
            "cannot add shape {:?} to {:?}",
            term.shape(),
            sum.shape()
        )));
    }
    // SAFETY: both have `len` elements, and each thread has its own of the sum.
    unsafe { stream.launch(add, add.config_for(len)?, (sum, term, len as i64)) }
}

/// Returns a new buffer with the elements of `source`, whose last axis is the slowest if `is_turned`.
fn packed<T: Pod>(
    stream: &Stream,
    source: DynView<T>,
    is_turned: bool,
) -> Result<(cuda_safe::SharedBuffer<T>, DynLayout)> {
    let mut axes = Vec::from_iter(0..source.shape().len());
    if is_turned {
        axes.reverse();
    }
    let (buffer, shape) = (
        stream.zeroed_output(source.len())?.into_shared(),
        Vec::from_iter(axes.iter().map(|&axis| source.shape()[axis])),
    );
    let target = buffer.region_mut(..)?.dyn_view_mut(shape)?.permute(&axes)?;
    let layout = target.layout().clone();
    stream.copy(target, source)?;
    Ok((buffer, layout))
}

/// Returns `x + y`.
#[pyfunction]
fn add(x: &Bound<PyAny>, y: &Bound<PyAny>) -> PyResult<Output> {
    operation([x, y], |stream, [x, y]| {
        let (x, y) = (x.import::<f32>(stream)?, y.import::<f32>(stream)?);
        let (sum, layout) = packed(stream, x.view()?, false)?;
        accumulate(
            stream,
            sum.region_mut(..)?.dyn_view_mut(&layout)?,
            y.view()?,
        )?;
        Ok(Output::new(stream, sum, layout))
    })
}

/// Adds `y` to `x` in place. They must not overlap.
#[pyfunction]
fn add_(x: &Bound<PyAny>, y: &Bound<PyAny>) -> PyResult<()> {
    operation([x, y], |stream, [x, y]| {
        accumulate(
            stream,
            x.import(stream)?.view_mut()?,
            y.import(stream)?.view()?,
        )
    })
}

/// Returns the elements of `x` in Fortran order, which the copy call does for any type and strides.
#[pyfunction]
fn fortran(x: &Bound<PyAny>) -> PyResult<Output> {
    fn of<T: Pod + DlpackElement + Send + Sync>(stream: &Stream, x: Input) -> Result<Output> {
        packed(stream, x.import::<T>(stream)?.view()?, true)
            .map(|(buffer, layout)| Output::new(stream, buffer, layout))
    }
    operation([x], |stream, [x]| match x.dtype()? {
        dtype if dtype.matches(DLDataType::U8) => of::<u8>(stream, x),
        dtype if dtype.matches(DLDataType::I64) => of::<i64>(stream, x),
        dtype if dtype.matches(DLDataType::F16) => of::<half::f16>(stream, x),
        dtype if dtype.matches(DLDataType::BF16) => of::<half::bf16>(stream, x),
        dtype if dtype.is::<Bool>() => of::<Bool>(stream, x),
        dtype if dtype.is::<F8E4M3Fn>() => of::<F8E4M3Fn>(stream, x),
        dtype if dtype.is::<F8E5M2>() => of::<F8E5M2>(stream, x),
        dtype if dtype.is::<Complex64>() => of::<Complex64>(stream, x),
        dtype if dtype.is::<Complex128>() => of::<Complex128>(stream, x),
        _ => of::<f32>(stream, x),
    })
}

/// Returns the bytes that our buffers take.
#[pyfunction]
fn used_bytes() -> PyResult<usize> {
    let usage = context().and_then(|context| context.pool().usage());
    usage.map(|usage| usage.used()).map_err(exchange::raise)
}

#[pymodule]
mod cuda_safe_torch {
    #[pymodule_export]
    use super::{Output, add, add_, fortran, used_bytes};
}
