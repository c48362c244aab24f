//! The coordinator's handle on a worker process.

use std::env;
use std::io::{self, BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use super::{Outcome, worker};

/// A command that starts this binary again. The process does not outlive the thread that starts it.
pub(super) fn this_program() -> Command {
    let mut command = Command::new(env::current_exe().expect("a test binary has a path"));
    #[cfg(target_os = "linux")]
    // SAFETY: the closure makes one system call, which takes no lock and allocates nothing.
    unsafe {
        std::os::unix::process::CommandExt::pre_exec(&mut command, || {
            libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL as libc::c_ulong);
            Ok(())
        });
    }
    command
}

/// A running worker. Dropping it kills the process.
pub(super) struct Worker {
    process: Child,
    lines: Receiver<String>,
    /// What the worker has printed since this was last taken.
    pub output: String,
}

impl Worker {
    /// Starts a worker with extra environment variables.
    pub fn start(env: &[(&str, &str)], record: Option<(&str, &Path)>) -> io::Result<Self> {
        let (reader, writer) = io::pipe()?;
        let process = this_program()
            .arg("--worker")
            .envs(env.iter().copied())
            .envs(record)
            .stdin(Stdio::piped())
            .stdout(writer.try_clone()?)
            .stderr(writer)
            .spawn()?;
        let (sender, lines) = mpsc::channel();
        thread::spawn(move || {
            let mut lines = BufReader::new(reader).split(b'\n').map_while(Result::ok);
            lines.try_for_each(|line| {
                sender.send(String::from_utf8_lossy(&line).into_owned() + "\n")
            })
        });
        Ok(Self {
            process,
            lines,
            output: String::new(),
        })
    }

    /// Runs one test. After a failure the worker must not be used again.
    pub fn run(&mut self, name: &str, timeout: Duration) -> Outcome {
        let deadline = Instant::now() + timeout;
        if let Some(stdin) = &mut self.process.stdin {
            // This fails only if the worker is dead, which reading from it reports with the cause.
            let _ = writeln!(stdin, "{name}");
        }
        self.read(deadline).unwrap_or_else(|| {
            Outcome::Failed(match self.wait(deadline) {
                Some(status) => format!("the process ended during the test ({status})"),
                None => self.hung(format!(
                    "the test hung: no result after {} s",
                    timeout.as_secs()
                )),
            })
        })
    }

    /// Lets the worker exit. A crash or a hang on the way out is an error.
    pub fn finish(&mut self, timeout: Duration) -> Result<(), String> {
        let deadline = Instant::now() + timeout;
        drop(self.process.stdin.take());
        self.read(deadline);
        match self.wait(deadline) {
            Some(status) if status.success() => Ok(()),
            Some(status) => Err(format!("the process failed while exiting ({status})")),
            None => Err(self.hung("the process hung while exiting".to_owned())),
        }
    }

    /// Adds the stacks of the worker's threads to its output, and returns `cause`.
    fn hung(&mut self, cause: String) -> String {
        #[cfg(all(target_os = "linux", target_env = "gnu"))]
        super::stacks::ask(&self.process);
        self.read(Instant::now() + Duration::from_millis(200));
        cause
    }

    /// Collects output until a verdict, the end of the output or the deadline.
    fn read(&mut self, deadline: Instant) -> Option<Outcome> {
        loop {
            let left = deadline.checked_duration_since(Instant::now())?;
            match self.lines.recv_timeout(left) {
                Ok(line) => {
                    let (printed, outcome) = worker::parse(&line);
                    self.output.push_str(printed);
                    if outcome.is_some() {
                        return outcome;
                    }
                }
                Err(RecvTimeoutError::Timeout | RecvTimeoutError::Disconnected) => return None,
            }
        }
    }

    /// The exit status, if the process ends by the deadline.
    fn wait(&mut self, deadline: Instant) -> Option<ExitStatus> {
        loop {
            match self.process.try_wait() {
                Ok(None) if Instant::now() < deadline => thread::sleep(Duration::from_micros(200)),
                status => return status.ok().flatten(),
            }
        }
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        if self.process.kill().is_ok() {
            // A process that is stuck in the driver can take long to die, and must not stop the run.
            self.wait(Instant::now() + Duration::from_secs(10));
        }
    }
}
