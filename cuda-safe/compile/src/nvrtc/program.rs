//! One run of the compiler.

use super::includes::Sources;
use super::library::{Nvrtc, Output, Raw, Status};
use super::{CompileOptions, advice};
use crate::code::symbols::Instance;
use crate::error::invalid;
use crate::message::brief;
use crate::{Error, Result};
use std::ffi::{CStr, CString, c_char, c_int};
use std::{panic, ptr, thread};

/// NVRTC recurses over the source. On the 2 MiB of a usual thread, 1,500 `else if`s end the process.
const STACK_BYTES: usize = 256 << 20;
/// What a compilation of a usual size takes beside its stack. NVRTC aborts if it gets no memory.
const HEAP_BYTES: usize = 256 << 20;

/// Runs the compiler on a thread of its own, if the process has room for that.
pub(super) fn on_a_large_stack<R: Send>(work: impl FnOnce() -> Result<R> + Send) -> Result<R> {
    const ROOM: usize = STACK_BYTES + HEAP_BYTES;
    drop(memmap2::MmapMut::map_anon(ROOM).map_err(|_| Error::OutOfMemory(ROOM))?);
    let builder = thread::Builder::new().name("cuda-safe-nvrtc".into());
    thread::scope(|scope| {
        let thread = builder.stack_size(STACK_BYTES).spawn_scoped(scope, work);
        let thread = thread.map_err(|cause| Error::Io {
            what: "start the compiler's thread".into(),
            cause,
        })?;
        (thread.join()).unwrap_or_else(|payload| panic::resume_unwind(payload))
    })
}

/// A list of C strings.
struct Strings {
    pointers: Vec<*const c_char>,
    count: c_int,
    owners: Vec<CString>,
}

impl Strings {
    fn new<T: AsRef<[u8]>>(what: &str, texts: impl IntoIterator<Item = T>) -> Result<Self> {
        let terminate = |text: T| {
            let text = text.as_ref();
            crate::text::TEXT.check(text.len() as u64)?;
            CString::new(text)
                .map_err(|nul| invalid!("{what} has a NUL at byte {}", nul.nul_position()))
        };
        let owners: Vec<_> = texts.into_iter().map(terminate).collect::<Result<_>>()?;
        Ok(Self {
            pointers: owners.iter().map(|text| text.as_ptr()).collect(),
            count: c_int::try_from(owners.len()).map_err(|_| invalid!("{what} is one too many"))?,
            owners,
        })
    }
}

pub(super) struct Program<'a> {
    nvrtc: &'a Nvrtc,
    raw: Raw,
    instances: Strings,
}

impl<'a> Program<'a> {
    /// `start` and `end` go around the source. With a `start` only types are wanted, so nothing is instantiated.
    pub(super) fn new(
        nvrtc: &'a Nvrtc,
        sources: &Sources<'_>,
        [start, end]: [&str; 2],
        options: &CompileOptions,
    ) -> Result<Self> {
        let source = Strings::new(
            "the source",
            [[start.as_bytes(), &*sources.source(), end.as_bytes()].concat()],
        )?;
        let name = Strings::new(
            "the name",
            [options.source_name().as_os_str().as_encoded_bytes()],
        )?;
        let all = sources.headers();
        let names = Strings::new("a header's name", all.iter().map(|(name, _)| name))?;
        let headers = Strings::new("a header", all.iter().map(|(_, text)| text))?;
        let instances = Strings::new(
            "a name to instantiate",
            options.instances.iter().filter(|_| start.is_empty()),
        )?;
        let mut raw = ptr::null_mut();
        // SAFETY: every string is terminated, and NVRTC copies it. Both lists have `count` entries.
        let status = unsafe {
            (nvrtc.create)(
                &mut raw,
                source.pointers[0],
                name.pointers[0],
                headers.count,
                headers.pointers.as_ptr(),
                names.pointers.as_ptr(),
            )
        };
        check(nvrtc, status, "")?;
        let program = Self {
            nvrtc,
            raw,
            instances,
        };
        for &name in &program.instances.pointers {
            // SAFETY: the program is alive, and keeps the terminated name alive.
            check(nvrtc, unsafe { (nvrtc.add_name)(raw, name) }, "")?;
        }
        Ok(program)
    }

    /// Compiles, and returns the log.
    pub(super) fn compile(&self, arguments: &[Vec<u8>]) -> Result<String> {
        let arguments = Strings::new("an option", arguments)?;
        // SAFETY: the program is alive, and the list has `count` terminated strings.
        let status =
            unsafe { (self.nvrtc.compile)(self.raw, arguments.count, arguments.pointers.as_ptr()) };
        let log = self.read_text(&self.nvrtc.log)?;
        check(self.nvrtc, status, &log).map(|()| log)
    }

    /// Returns the mangled name of each instance, after a compilation.
    pub(super) fn instances(&self) -> Result<Vec<Instance>> {
        let instance = |name: &CString| {
            let mut mangled = ptr::null();
            // SAFETY: the program is alive, the name is terminated, and the pointer is valid for the call.
            let status =
                unsafe { (self.nvrtc.mangled_name)(self.raw, name.as_ptr(), &mut mangled) };
            check(self.nvrtc, status, "")?;
            if mangled.is_null() {
                return Err(invalid!(
                    "{:?} names no kernel or variable",
                    brief(&name.to_string_lossy())
                ));
            }
            // SAFETY: NVRTC gave a terminated string that lives as long as the program.
            let mangled = unsafe { CStr::from_ptr(mangled) };
            let [name, mangled] = [name, mangled].map(|text| text.to_string_lossy().into_owned());
            Ok(Instance { name, mangled })
        };
        self.instances.owners.iter().map(instance).collect()
    }

    pub(super) fn ptx(&self) -> Result<String> {
        self.read_text(&self.nvrtc.ptx)
    }

    /// It is empty for a virtual architecture.
    pub(super) fn cubin(&self) -> Result<Vec<u8>> {
        self.read(&self.nvrtc.cubin)
    }

    fn read_text(&self, output: &Output) -> Result<String> {
        let bytes = self.read(output)?;
        let text = String::from_utf8_lossy(&bytes);
        Ok(text.trim_end_matches('\0').trim_end().into())
    }

    fn read(&self, output: &Output) -> Result<Vec<u8>> {
        let mut size = 0;
        // SAFETY: the program is alive, and the pointer is valid for the call.
        let status = unsafe { (output.size)(self.raw, &mut size) };
        check(self.nvrtc, status, "")?;
        let mut bytes = vec![0; size];
        if size > 0 {
            // SAFETY: the program is alive, and the buffer has the size that NVRTC asked for.
            let status = unsafe { (output.bytes)(self.raw, bytes.as_mut_ptr()) };
            check(self.nvrtc, status, "")?;
        }
        Ok(bytes)
    }
}

impl Drop for Program<'_> {
    fn drop(&mut self) {
        // SAFETY: the program is ours, and is not used again. That leaves the call no way to fail.
        unsafe { (self.nvrtc.destroy)(&mut self.raw) };
    }
}

fn check(nvrtc: &Nvrtc, status: Status, log: &str) -> Result<()> {
    if status == 0 {
        return Ok(());
    }
    if let Some((file, limit)) = advice::file_above_the_limit(log) {
        return Err(invalid!("cannot include {}: {limit}", brief(file)));
    }
    // SAFETY: for any number, NVRTC returns a terminated string that lives as long as the library.
    let name = unsafe { CStr::from_ptr((nvrtc.describe)(status)) }.to_string_lossy();
    let mut reason = format!("NVRTC {} did not compile the code ({name})", nvrtc.version);
    if let Some(advice) = advice::for_log(log, nvrtc.version, &nvrtc.include_folders) {
        reason += &format!(": {advice}");
    }
    Err(Error::Compile {
        reason,
        log: log.into(),
    })
}
