//! The trace of a whole program, which `CUDA_SAFE_TRACE` asks for.

use super::{Session, ranges};
use std::ffi::c_int;
use std::io::{self, Write};
use std::path::{self, PathBuf};
use std::sync::OnceLock;
use std::time::{Duration, Instant};
use std::{env, fs, process};

/// How long the exit waits for work that is still running.
const PATIENCE: Duration = Duration::from_secs(2);

struct Program {
    session: Session,
    path: PathBuf,
    process: u32,
}

/// A failure has what was tried, and the cause.
static PROGRAM: OnceLock<Result<Option<Program>, (String, io::Error)>> = OnceLock::new();

unsafe extern "C" {
    safe fn atexit(function: extern "C" fn()) -> c_int;
}

/// Begins the trace, the first time. The driver must have been initialized, so that it is shut down only after the trace's end.
pub fn trace_program(is_forked: fn() -> bool) -> Result<(), (String, io::Error)> {
    match PROGRAM.get_or_init(|| begin(is_forked)) {
        Ok(_) => Ok(()),
        Err((what, cause)) => Err((
            what.clone(),
            io::Error::new(cause.kind(), cause.to_string()),
        )),
    }
}

fn begin(is_forked: fn() -> bool) -> Result<Option<Program>, (String, io::Error)> {
    ranges::look_for_profiler();
    let Some(given) = env::var_os("CUDA_SAFE_TRACE").filter(|it| !it.is_empty()) else {
        return Ok(None);
    };
    let limit = match env::var_os("CUDA_SAFE_TRACE_LIMIT").filter(|it| !it.is_empty()) {
        None => crate::LIMIT,
        Some(text) => text.to_string_lossy().trim().parse().map_err(|cause| {
            let cause = io::Error::new(io::ErrorKind::InvalidInput, cause);
            ("read CUDA_SAFE_TRACE_LIMIT as a number".into(), cause)
        })?,
    };
    let process = process::id();
    let numbered = |text: &str| text.replace("%p", &process.to_string());
    let path = (given.to_str().map(numbered)).map_or(PathBuf::from(given), PathBuf::from);
    // A bad path is refused now, and not after hours of work. The program may change its folder meanwhile.
    let created = fs::File::create(&path).and_then(|_| path::absolute(&path));
    let path = created.map_err(|cause| {
        let shown = crate::show::quoted(&path.to_string_lossy());
        (format!("write {shown}, which CUDA_SAFE_TRACE names"), cause)
    })?;
    atexit(finish);
    Ok(Some(Program {
        session: Session::begin(limit, is_forked),
        path,
        process,
    }))
}

extern "C" fn finish() {
    // A forked child inherits this function, and must leave its parent's file alone.
    if let Some(Ok(Some(program))) = PROGRAM.get()
        && program.process == process::id()
    {
        let trace = program.session.finish(Some(Instant::now() + PATIENCE));
        let path = program.path.display();
        // With no stderr there is nobody to tell.
        let _ = match trace.save(&program.path) {
            Ok(()) => writeln!(io::stderr(), "{trace}\n\nThe trace is in {path}"),
            Err(error) => writeln!(io::stderr(), "{trace}\n\nCannot write {path}: {error}"),
        };
    }
}
