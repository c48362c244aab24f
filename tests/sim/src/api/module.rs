//! Loading PTX, and finding what a module holds.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, PoisonError};

use super::prelude::*;
use crate::model::context::Site;
use crate::model::memory::Kind;
use crate::model::module::{Code, Function, Module};
use crate::model::release::is_at_least;

const NOT_FOUND: CUresult = CUresult::CUDA_ERROR_NOT_FOUND;
pub(super) const INVALID_PTX: CUresult = CUresult::CUDA_ERROR_INVALID_PTX;

/// How a cubin and a fatbin begin.
const BINARY_MAGIC: [&[u8]; 2] = [b"\x7fELF", &0xba55_ed50_u32.to_le_bytes()];

/// Each release, and the newest version of PTX that it loads.
const PTX_VERSIONS: [(u32, (u32, u32)); 6] = [
    (11_080, (7, 8)),
    (12_000, (8, 0)),
    (12_080, (8, 7)),
    (13_000, (9, 0)),
    (13_020, (9, 2)),
    (13_050, (9, 5)),
];

/// The newest version of PTX that this release loads, if that is older than `wanted`.
fn falls_short_of(wanted: (u32, u32)) -> Option<(u32, u32)> {
    let mut newest = None;
    for (_, version) in (PTX_VERSIONS.into_iter()).take_while(|&(first, _)| is_at_least(first)) {
        if version >= wanted {
            return None;
        }
        newest = Some(version);
    }
    newest
}

/// The version that the text declares, and its line. Text of a later version need not parse.
fn declared_version(text: &str) -> Option<((u32, u32), usize)> {
    text.lines().zip(1..).find_map(|(line, number)| {
        let rest = line.trim_start().strip_prefix(".version")?;
        let (major, minor) = rest.split_whitespace().next()?.split_once('.')?;
        Some(((major.parse().ok()?, minor.parse().ok()?), number))
    })
}

/// A failure comes with the compiler's log.
type Compiled = Result<Arc<cuda_safe_ptx::Module>, (CUresult, String)>;

/// Remembers the last few texts, since tests load the same ones into context after context.
fn compile(image: &[u8], capability: u32) -> Compiled {
    static RECENT: Mutex<Vec<(Vec<u8>, Compiled)>> = Mutex::new(Vec::new());
    let mut recent = RECENT.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some((_, known)) = recent.iter().find(|(text, _)| text == image) {
        return known.clone();
    }
    let compiled = parse(image, capability);
    recent.truncate(7);
    recent.insert(0, (image.to_vec(), compiled.clone()));
    compiled
}

/// Returns the text, if it is PTX of a version that this release knows.
pub(super) fn check_text(image: &[u8]) -> Result<Cow<'_, str>, (CUresult, String)> {
    if BINARY_MAGIC.iter().any(|magic| image.starts_with(magic)) {
        return Err((CUresult::CUDA_ERROR_NO_BINARY_FOR_GPU, String::new()));
    }
    if image.is_empty() {
        return Err((CUresult::CUDA_ERROR_INVALID_IMAGE, String::new()));
    }
    let text = String::from_utf8_lossy(image);
    if let Some((version, line)) = declared_version(&text)
        && let Some(newest) = falls_short_of(version)
    {
        let log = format!(
            "ptx input, line {line}; fatal : Unsupported .version {}.{}; current version is '{}.{}'",
            version.0, version.1, newest.0, newest.1
        );
        return Err((CUresult::CUDA_ERROR_UNSUPPORTED_PTX_VERSION, log));
    }
    Ok(text)
}

fn parse(image: &[u8], capability: u32) -> Compiled {
    let text = check_text(image)?;
    let is_newer =
        |line: &str| line.contains(".extern") && line.contains("cudaGraphSetConditional");
    if text.lines().any(is_newer) && !is_at_least(12_030) {
        let log = "fatal : Unresolved extern function 'cudaGraphSetConditional'";
        return Err((INVALID_PTX, log.into()));
    }
    let module = match super::link::units_of(&text) {
        Some(units) => cuda_safe_ptx::Module::link(&units),
        None => cuda_safe_ptx::Module::parse(&text),
    };
    let module = module.map_err(|error| (INVALID_PTX, error.to_string()))?;
    match module.target() {
        target if target <= capability => Ok(Arc::new(module)),
        target => Err((
            INVALID_PTX,
            format!("fatal : .target sm_{target} is newer than this device's sm_{capability}"),
        )),
    }
}

fn install(call: &mut Call, site: Site, ptx: Arc<cuda_safe_ptx::Module>) -> Outcome<Handle> {
    let mut globals = Vec::new();
    for global in ptx.globals() {
        let size = global.size.max(1) as u64;
        let base = call.allocate(site, size, Kind::Internal).inspect_err(|_| {
            globals.iter().for_each(|&base| drop(call.unmap(base)));
        })?;
        call.memory.get_mut(base)?.storage.fill(0, size, 0);
        globals.push(base);
    }
    for (index, &base) in globals.iter().enumerate() {
        let initial = ptx.initial_bytes(index, &globals);
        call.memory.get_mut(base)?.storage.write(0, &initial);
    }
    let module = Module {
        code: Arc::new(Code { ptx, globals }),
        functions: BTreeMap::new(),
        users: Default::default(),
    };
    Ok(call.modules.insert(site.context, module))
}

pub(super) fn cuModuleLoadData(call: &mut Call, module: Out<Handle>, image: Text) -> Outcome {
    let site = call.current()?;
    let ptx = compile(image.bytes()?, call.settings.capability).map_err(|(code, _)| code)?;
    module.set(install(call, site, ptx)?)
}

pub(super) fn cuModuleLoadDataEx(
    call: &mut Call,
    module: Out<Handle>,
    image: Text,
    count: u32,
    options: List<CUjit_option>,
    mut values: List<usize>,
) -> Outcome {
    use CUjit_option as O;
    let site = call.current()?;
    let compiled = compile(image.bytes()?, call.settings.capability);
    let errors = compiled.as_ref().err().map_or("", |(_, log)| log);
    let options = options.take(count as usize)?;
    for (buffer, size, log) in [
        (
            O::CU_JIT_INFO_LOG_BUFFER,
            O::CU_JIT_INFO_LOG_BUFFER_SIZE_BYTES,
            "",
        ),
        (
            O::CU_JIT_ERROR_LOG_BUFFER,
            O::CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES,
            errors,
        ),
    ] {
        let find = |wanted| options.iter().position(|&option| option == wanted);
        if let (Some(buffer), Some(size)) = (find(buffer), find(size)) {
            let given = values.take(options.len())?;
            let written = List::at(given[buffer]).put_text(log, given[size] as u32 as usize)?;
            values.put(size, written)?;
        }
    }
    module.set(install(call, site, compiled.map_err(|(code, _)| code)?)?)
}

pub(super) fn cuModuleUnload(call: &mut Call, handle: Handle) -> Outcome {
    call.modules.check_owner(handle, call.current()?.context)?;
    call.forbid_unseen_call()?;
    call.calls.blocking += 1;
    let module = call.modules.remove(handle)?;
    call.check_unused("module", handle, &module.users);
    for &function in module.functions.values() {
        call.functions.remove(function)?;
    }
    let mut globals = module.code.globals.iter();
    globals.try_for_each(|&base| call.release(base, &Default::default()))
}

/// The code of a module of the current context.
fn code_of(call: &Call, module: Handle) -> Outcome<Arc<Code>> {
    call.modules.check_owner(module, call.current()?.context)?;
    Ok(call.modules.get(module)?.code.clone())
}

/// Keeps one copy of each kernel's name for good, since reports name kernels whose module is gone.
/// A NUL follows it, for `cuFuncGetName`.
fn intern(name: &str) -> &'static str {
    static NAMES: Mutex<BTreeSet<&'static str>> = Mutex::new(BTreeSet::new());
    let mut names = NAMES.lock().unwrap_or_else(PoisonError::into_inner);
    let kept = names
        .get(name)
        .copied()
        .unwrap_or_else(|| &format!("{name}\0").leak()[..name.len()]);
    names.insert(kept);
    kept
}

pub(super) fn cuModuleGetFunction(
    call: &mut Call,
    function: Out<Handle>,
    module: Handle,
    name: Text,
) -> Outcome {
    let (code, name) = (code_of(call, module)?, name.bytes()?);
    let mut kernels = code.ptx.kernels().iter();
    let index = kernels
        .position(|kernel| kernel.name().as_bytes() == name)
        .ok_or(NOT_FOUND)?;
    function.set(function_at(call, module, index)?)
}

/// The handle of a module's kernel, which is made when it is first asked for.
fn function_at(call: &mut Call, module: Handle, index: usize) -> Outcome<Handle> {
    let code = code_of(call, module)?;
    if let Some(&known) = call.modules.get(module)?.functions.get(&index) {
        return Ok(known);
    }
    let found = Function {
        name: intern(code.ptx.kernels()[index].name()),
        module,
        code,
        index,
        attributes: BTreeMap::new(),
    };
    let context = call.top();
    let handle = call.functions.insert(context, found);
    call.modules
        .get_mut(module)?
        .functions
        .insert(index, handle);
    Ok(handle)
}

/// Since 12.4.
pub(super) fn cuModuleGetFunctionCount(
    call: &mut Call,
    count: Out<u32>,
    module: Handle,
) -> Outcome {
    count.set(code_of(call, module)?.ptx.kernels().len() as u32)
}

/// Since 12.4.
pub(super) fn cuModuleEnumerateFunctions(
    call: &mut Call,
    mut functions: List<Handle>,
    room: u32,
    module: Handle,
) -> Outcome {
    let count = code_of(call, module)?
        .ptx
        .kernels()
        .len()
        .min(room as usize);
    (0..count).try_for_each(|index| functions.put(index, function_at(call, module, index)?))
}

/// Since 12.3.
pub(super) fn cuFuncGetName(call: &mut Call, name: Out<*const u8>, function: Handle) -> Outcome {
    name.set(call.function(function)?.name.as_ptr())
}

pub(super) fn cuModuleGetGlobal_v2(
    call: &mut Call,
    address: Option<Out<u64>>,
    size: Option<Out<usize>>,
    module: Handle,
    name: Text,
) -> Outcome {
    let (code, name) = (code_of(call, module)?, name.bytes()?);
    let mut globals = code.ptx.globals().iter().zip(&code.globals);
    let (global, &base) = globals
        .find(|(global, _)| global.name.as_bytes() == name)
        .ok_or(NOT_FOUND)?;
    address.map_or(Ok(()), |address| address.set(base))?;
    size.map_or(Ok(()), |size| size.set(global.size))
}
