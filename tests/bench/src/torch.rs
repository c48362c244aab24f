//! PyTorch, in a process that takes its turns when asked.

use std::cell::{OnceCell, RefCell};
use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;
use std::{env, thread};

use anyhow::{Context, Result, anyhow, ensure};

use crate::cold::flush_size;
use crate::contest::Contest;
use crate::rig::{PTX, Rig};

/// It lies beside the program in a bundle, and in this package in a checkout.
const SCRIPT: &str = "time_torch.py";

/// The longest wait for an answer. The first includes importing PyTorch.
const PATIENCE: Duration = Duration::from_secs(60);

/// The script, started on first use.
#[derive(Default)]
pub struct Torch(OnceCell<Result<RefCell<Script>>>);

/// The running script.
struct Script {
    /// Its process.
    child: Child,
    /// The lines that it prints.
    answers: Receiver<String>,
}

impl Torch {
    /// Returns the script, or why there is none.
    fn script(&self, rig: &Rig) -> Result<&RefCell<Script>> {
        let script = self.0.get_or_init(|| Script::start(rig).map(RefCell::new));
        script.as_ref().map_err(|error| anyhow!("{error:#}"))
    }

    /// Returns whether PyTorch can take part, and says why if not.
    pub fn is_there(&self, rig: &Rig) -> bool {
        let script = self.script(rig);
        script
            .inspect_err(|error| println!("  without torch: {error}"))
            .is_ok()
    }

    /// Adds PyTorch's version of `case` to a contest as `name`, where it is installed.
    pub fn join<'a, S>(
        &'a self,
        rig: &Rig,
        name: &'static str,
        case: &'a str,
        contest: &mut Contest<'a, S>,
    ) {
        contest.invite(name, |_| {
            let script = self.script(rig)?;
            script.borrow_mut().ask(case)?;
            Ok(move |_: &mut S| script.borrow_mut().ask(case))
        });
    }
}

impl Script {
    /// Starts the script, if Python can find PyTorch.
    fn start(rig: &Rig) -> Result<Self> {
        let find = "import importlib.util as u, sys; sys.exit(not u.find_spec('torch'))";
        let found = Command::new("python3").args(["-c", find]).status();
        ensure!(
            found.is_ok_and(|status| status.success()),
            "it is not installed for python3"
        );

        let mut path = env::current_exe()?.with_file_name(SCRIPT);
        if !path.exists() {
            path = Path::new(env!("CARGO_MANIFEST_DIR")).join(SCRIPT);
        }
        let mut child = Command::new("python3")
            .arg(path)
            .args([&rig.side().to_string(), PTX])
            .args(flush_size(rig).map(|size| size.to_string()))
            // Idle OpenMP threads would spin through the other contenders' turns.
            .env("OMP_WAIT_POLICY", "PASSIVE")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
        let output = BufReader::new(child.stdout.take().context("no pipe")?);
        let (sender, answers) = channel();
        thread::spawn(move || {
            output
                .lines()
                .map_while(Result::ok)
                .try_for_each(|line| sender.send(line))
        });
        Ok(Self { child, answers })
    }

    /// Returns the nanoseconds of one turn at `case`.
    fn ask(&mut self, case: &str) -> Result<f64> {
        let input = self.child.stdin.as_mut().context("no pipe")?;
        writeln!(input, "{case}").context("its script has ended")?;
        let answer = self.answers.recv_timeout(PATIENCE);
        // A late answer would be taken for that of the next question.
        let answer = answer
            .inspect_err(|_| self.stop())
            .context("its script gave no answer")?;
        answer
            .trim()
            .parse()
            .with_context(|| format!("its script said `{answer}`"))
    }

    /// Ends the process, which may have ended already.
    fn stop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

impl Drop for Script {
    fn drop(&mut self) {
        self.stop();
    }
}
