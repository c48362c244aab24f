//! Running other programs.

use std::io::{self, Read};
use std::process::{Command, ExitCode, Stdio};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

/// How long a program that checks itself may run.
const TIMEOUT: Duration = Duration::from_secs(180);

/// Runs `command` and returns its standard output. A failure carries all that it printed.
pub fn output(command: &mut Command) -> Result<String> {
    let output = command.output().with_context(|| cannot_start(command))?;
    let stdout = String::from_utf8_lossy(&output.stdout).into_owned();
    ensure!(
        output.status.success(),
        "{} failed ({}):\n{stdout}{}",
        name(command),
        output.status,
        String::from_utf8_lossy(&output.stderr).trim_end()
    );
    Ok(stdout)
}

/// Runs a program that checks its own result. A hang is a failure too.
pub fn check(command: &mut Command) -> Result<()> {
    check_within(command, TIMEOUT)
}

/// Runs `command` on our own terminal, and returns its status as ours.
pub fn hand_over(command: &mut Command) -> Result<ExitCode> {
    let status = command.status().with_context(|| cannot_start(command))?;
    match status.code() {
        Some(code) => Ok(u8::try_from(code).map_or(ExitCode::FAILURE, ExitCode::from)),
        None => bail!("{} was ended by {status}", name(command)),
    }
}

/// Ends a `main`: prints an error with its causes, and without a backtrace.
pub fn exit(result: Result<ExitCode>) -> ExitCode {
    result.unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::FAILURE
    })
}

/// [`check`] with a time limit of the caller's.
fn check_within(command: &mut Command, timeout: Duration) -> Result<()> {
    let (mut reader, writer) = io::pipe()?;
    command.stdin(Stdio::null());
    command.stdout(writer.try_clone()?).stderr(writer);
    let mut child = command.spawn().with_context(|| cannot_start(command))?;
    // The command still holds the pipe's writing end, which would keep the reader from its end.
    command.stdout(Stdio::null()).stderr(Stdio::null());
    let (sender, printed) = mpsc::channel();
    thread::spawn(move || {
        let mut bytes = Vec::new();
        let read = reader.read_to_end(&mut bytes);
        sender.send(read.map(|_| String::from_utf8_lossy(&bytes).into_owned()))
    });
    let Ok(printed) = printed.recv_timeout(timeout) else {
        child.kill()?;
        child.wait()?;
        bail!("{} hung: no result after {timeout:?}", name(command));
    };
    let status = child.wait()?;
    ensure!(
        status.success(),
        "{} failed ({status}):\n{}",
        name(command),
        printed?
    );
    Ok(())
}

/// The message for a program that did not start.
pub(crate) fn cannot_start(command: &Command) -> String {
    format!("cannot start {}", command.get_program().display())
}

/// A program's name without its folder.
pub(crate) fn name(command: &Command) -> String {
    let path = std::path::Path::new(command.get_program());
    path.file_name().unwrap_or_default().display().to_string()
}

#[cfg(all(test, unix))]
mod tests {
    use super::{Command, Duration, check, check_within};

    #[test]
    fn a_failure_carries_both_streams() {
        let error = check(Command::new("sh").args(["-c", "echo a; echo b >&2; exit 3"]));
        assert!(error.unwrap_err().to_string().ends_with("3):\na\nb\n"));
    }

    #[test]
    fn a_hang_is_a_failure() {
        let error = check_within(Command::new("sleep").arg("600"), Duration::from_millis(10));
        assert!(error.unwrap_err().to_string().contains("hung"));
    }
}
