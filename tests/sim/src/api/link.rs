//! The linker. Its image is the text of the units, which the loader links again.

use cuda_safe_ptx::Module;

use super::module::{INVALID_PTX, check_text};
use super::prelude::*;
use crate::model::module::Link;

/// Starts an image, and then each further unit. No PTX has it.
const SEPARATOR: &str = "\u{1}linked unit\u{1}";

/// Stands for a cubin. As a driver does with those of a later release, we refuse it only at the end.
const MACHINE_CODE: &str = "\u{1}machine code";

/// Returns the units of an image that `cuLinkComplete` made.
pub(super) fn units_of(image: &str) -> Option<Vec<&str>> {
    Some(image.strip_prefix(SEPARATOR)?.split(SEPARATOR).collect())
}

fn fail(link: &Link, (code, log): (CUresult, String)) -> Outcome {
    if let Some((buffer, room)) = link.error_log {
        List::at(buffer).put_text(&log, room)?;
    }
    Err(code.into())
}

pub(super) fn cuLinkCreate_v2(
    call: &mut Call,
    count: u32,
    options: List<CUjit_option>,
    values: List<usize>,
    state: Out<Handle>,
) -> Outcome {
    let context = call.current()?.context;
    let (options, values) = (options.take(count as usize)?, values.take(count as usize)?);
    let value = |wanted| Some(values[options.iter().position(|&option| option == wanted)?]);
    let room =
        value(CUjit_option::CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES).map(|room| room as u32 as usize);
    let link = Link {
        error_log: value(CUjit_option::CU_JIT_ERROR_LOG_BUFFER).zip(room),
        units: Vec::new(),
        image: None,
    };
    state.set(call.links.insert(context, link))
}

pub(super) fn cuLinkAddData_v2(
    call: &mut Call,
    state: Handle,
    kind: CUjitInputType,
    data: List<u8>,
    size: usize,
    _name: Text,
    _count: u32,
    _options: List<CUjit_option>,
    _values: List<usize>,
) -> Outcome {
    let (link, data) = (call.links.get_mut(state)?, data.take(size)?);
    valid(link.image.is_none())?;
    if kind != CUjitInputType::CU_JIT_INPUT_PTX {
        link.units.push(MACHINE_CODE.into());
        return Ok(());
    }
    let Some(end) = data.iter().position(|&byte| byte == 0) else {
        return Err(misuse(
            INVALID_VALUE,
            "PTX for the linker does not end in a NUL".into(),
        ));
    };
    match check_text(&data[..end]) {
        Ok(text) => link.units.push(text.into_owned()),
        Err(failure) => return fail(link, failure),
    }
    Ok(())
}

pub(super) fn cuLinkComplete(
    call: &mut Call,
    state: Handle,
    image: Out<*const u8>,
    size: Option<Out<usize>>,
) -> Outcome {
    let link = call.links.get_mut(state)?;
    valid(!link.units.is_empty())?;
    let units = Vec::from_iter(link.units.iter().map(String::as_str));
    ensure(
        !units.contains(&MACHINE_CODE),
        CUresult::CUDA_ERROR_NO_BINARY_FOR_GPU,
    )?;
    if let Err(error) = Module::link(&units) {
        return fail(link, (INVALID_PTX, error.to_string()));
    }
    let text =
        (link.image).get_or_insert_with(|| format!("{SEPARATOR}{}\0", units.join(SEPARATOR)));
    size.map_or(Ok(()), |size| size.set(text.len()))?;
    image.set(text.as_ptr())
}

pub(super) fn cuLinkDestroy(call: &mut Call, state: Handle) -> Outcome {
    call.links.remove(state).map(drop)
}
