//! The table and the JSON.

use std::fs;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::cases::{Case, Outcome, Targets};
use crate::contest::Times;
use crate::rig::Rig;

/// The results so far.
pub struct Report {
    /// Where the JSON goes.
    path: Option<PathBuf>,
    /// All but the targets.
    json: Value,
    /// The targets, as JSON.
    targets: Vec<Value>,
    /// The lines of the table.
    table: Vec<String>,
}

impl Report {
    /// Starts the report, and fails at once if its file cannot be written.
    pub fn new(rig: &Rig, path: Option<PathBuf>) -> Result<Self> {
        let gpu = rig.context.device().name()?;
        let driver = cuda_safe::driver_version()?.to_string();
        println!("{gpu}, CUDA {driver} driver");
        let json = json!({"gpu": gpu, "driver": driver, "small": rig.small, "cases": {}});
        let mut report = Self {
            path,
            json,
            targets: Vec::new(),
            table: Vec::new(),
        };
        report.save()?;
        Ok(report)
    }

    /// Prints and saves what came of a case, `elapsed` into the run.
    pub fn add(&mut self, case: &Case, outcome: Result<Outcome>, elapsed: Duration) -> Result<()> {
        let Outcome {
            times,
            more,
            points,
            failure,
        } = outcome.unwrap_or_else(|error| Outcome {
            failure: Some(error),
            ..Outcome::default()
        });
        if let Some((key, points)) = points {
            self.json[key] = points.into();
        }
        let name = case.name;
        if let Some(error) = failure {
            self.add_row(name, &times, &[], elapsed);
            let line = format!("{name:<21} FAILED: {error:#}");
            println!("{line}");
            self.table.push(line);
            self.json["failed"][name] = format!("{error:#}").into();
            return self.save();
        }
        self.add_row(name, &times, case.targets, elapsed);
        for (suffix, times, targets) in more {
            self.add_row(&format!("{name}_{suffix}"), &times, targets, elapsed);
        }
        self.save()
    }

    /// Notes one row's figures, and judges them.
    fn add_row(&mut self, name: &str, times: &Times, targets: Targets, elapsed: Duration) {
        let each: Vec<_> = times
            .iter()
            .map(|(who, &time)| format!("{who} {}", show(time)))
            .collect();
        println!("[{:3} s] {name}: {}", elapsed.as_secs(), each.join(", "));
        for (&who, time) in times {
            self.json["cases"][name][who] = json!((time * 10.0).round() / 10.0);
        }
        for &(other, goal) in targets {
            let pair = times.get("ours").zip(times.get(other));
            let judged = pair.map(|(&ours, &theirs)| goal.judge(ours, theirs));
            let (ratio, met) = judged.unzip();
            let verdict = met.map_or("not measured", |met| if met { "met" } else { "MISSED" });
            let [ours, theirs] =
                ["ours", other].map(|who| times.get(who).map_or("-".into(), |&time| show(time)));
            let (ratio, goal) = (ratio.unwrap_or_default(), goal.to_string());
            self.table
                .push(row([name, &ours, other, &theirs, &ratio, &goal, verdict]));
            self.targets
                .push(json!({"case": name, "against": other, "target": goal, "met": met}));
        }
    }

    /// Rewrites the JSON.
    fn save(&mut self) -> Result<()> {
        self.json["targets"] = self.targets.clone().into();
        let Some(path) = &self.path else {
            return Ok(());
        };
        fs::write(path, format!("{:#}\n", self.json))
            .with_context(|| format!("cannot write {}", path.display()))
    }

    /// Prints the table. The run has failed if a case has; a missed target is only reported.
    pub fn finish(self) -> ExitCode {
        println!(
            "\n{}",
            row([
                "case", "ours", "against", "theirs", "ratio", "target", "result"
            ])
        );
        println!("{}", self.table.join("\n"));
        ExitCode::from(u8::from(self.json.get("failed").is_some()))
    }
}

/// Lays out one line of the table.
fn row([case, ours, other, theirs, ratio, goal, verdict]: [&str; 7]) -> String {
    format!("{case:<21} {ours:>10}  {other:<12} {theirs:>10}  {ratio:>18}  {goal:<26} {verdict}")
}

/// Prints nanoseconds in a fitting unit.
pub fn show(nanoseconds: f64) -> String {
    format!("{:.2?}", Duration::from_nanos(nanoseconds as u64))
}
