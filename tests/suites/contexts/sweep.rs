//! Each driver call of each operation fails in turn.

use std::panic::{self, AssertUnwindSafe};

use anyhow::{Context as _, anyhow, ensure};
use cuda_safe::{Context, Device, Result};
use cuda_safe_tests::{TestResult, sim, tests};
use cuda_sys::{CUresult, CUstreamCaptureMode};

use super::exchanged::EVERY_KIND;
use super::handles::Handle;
use super::operations::{self, Operation, Scene};
use super::support::*;
use crate::common::Gpu;

tests![
    obtaining_a_context_survives_each_failure.sim_only(),
    making_a_handle_survives_each_failure.sim_only(),
    using_a_handle_survives_each_failure.sim_only(),
    releasing_a_handle_survives_each_failure.sim_only(),
    releasing_a_stale_handle_survives_each_failure.sim_only(),
    releasing_a_context_survives_each_failure.sim_only(),
    queries_and_settings_survive_each_failure.sim_only(),
    copies_and_fills_survive_each_failure.sim_only(),
    launches_and_graphs_survive_each_failure.sim_only(),
];

/// The mode that a thread starts in.
const GLOBAL: CUstreamCaptureMode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL;

/// Contexts that another library holds, so that their end cannot hide a leak inside them.
struct Stage {
    bystander: Foreign,
    lent: Foreign,
    retained: [Foreign; 2],
    failures: Vec<String>,
}

impl Stage {
    fn run(sweeps: impl FnOnce(&mut Self) -> TestResult) -> TestResult {
        let devices = [Device::get(0)?, Device::get(1)?];
        let mut stage = Self {
            bystander: Foreign::create(devices[0]),
            lent: Foreign::create(devices[0]),
            retained: devices.map(Foreign::retain),
            failures: Vec::new(),
        };
        sweeps(&mut stage)?;
        ensure!(stage.failures.is_empty(), "{}", stage.failures.join("\n"));
        Ok(())
    }

    /// Returns a way to a second context on the first GPU.
    fn second(&self) -> impl Fn() -> Result<Context> + use<> {
        let raw = self.lent.raw;
        // SAFETY: the stage outlives every sweep, and a sweep drops all that it makes.
        move || unsafe { Context::from_raw(raw) }
    }

    /// Fails the first call of `operation`, then the second, and so on, each time on a new state.
    /// `afterwards` is given the outcome, and has to show that everything still works.
    fn sweep<S, T>(
        &mut self,
        name: &str,
        set_up: impl Fn() -> Result<S>,
        operation: impl Fn(&mut S) -> Result<T>,
        afterwards: impl Fn(S, Result<T>) -> TestResult,
    ) {
        let mut attempt = |nth, code: CUresult| {
            let (alive, mut failed) = (sim().leaks(), None);
            let trial = || -> TestResult {
                let mut state = set_up().context("in the set-up")?;
                sim().fail_nth(nth, code.0);
                let outcome = operation(&mut state);
                failed = sim().disarm();
                ensure!(
                    current() == self.bystander.raw,
                    "the current context changed"
                );
                let mut mode = GLOBAL;
                // SAFETY: the pointer is valid for the call.
                unsafe { raw!(cuThreadExchangeStreamCaptureMode(&mut mode)) };
                ensure!(mode == GLOBAL, "the capture mode changed");
                ensure!(failed.is_some() || outcome.is_ok(), "{:?}", outcome.err());
                afterwards(state, outcome).context("afterwards")
            };
            let verdict = self
                .bystander
                .within(|| panic::catch_unwind(AssertUnwindSafe(trial)));
            failed = failed.or(sim().disarm());
            let verdict = verdict
                .unwrap_or_else(|_| Err(anyhow!("a panic")))
                .and_then(|()| {
                    let (faults, left) = (sim().take_faults(), sim().leaks());
                    ensure!(faults.is_empty(), "{faults:?}");
                    ensure!(left == alive, "{alive:?} became {left:?}");
                    ensure!(current().is_null(), "the stack of contexts grew");
                    Ok(())
                });
            if let Err(error) = verdict {
                self.failures.push(format!(
                    "{name}: call {nth}, {failed:?}, with {code}: {error:#}"
                ));
            }
            failed
        };
        for nth in 1.. {
            let Some(call) = attempt(nth, CUresult::CUDA_ERROR_UNKNOWN) else {
                if nth == 1 {
                    self.failures.push(format!("{name} made no driver call"));
                }
                return;
            };
            // A shortage is the one failure with a path of its own: trim, and try again.
            if ["Alloc", "Create", "Load", "Register"]
                .iter()
                .any(|part| call.contains(part))
            {
                attempt(nth, CUresult::CUDA_ERROR_OUT_OF_MEMORY);
            }
        }
    }
}

fn works(context: &Context) -> TestResult {
    let stream = context.new_stream()?;
    ensure!(stream.download(&stream.upload(&[7])?)? == [7]);
    Ok(())
}

fn obtaining_a_context_survives_each_failure() -> TestResult {
    Stage::run(|stage| {
        let (second, primary) = (stage.second(), stage.retained[1].raw);
        let ways: [(&str, &dyn Fn() -> Result<Context>); 5] = [
            ("primary", &|| Device::get(0)?.primary_context()),
            ("created", &|| Device::get(0)?.create_context()),
            ("borrowed", &second),
            // SAFETY: the stage retains it.
            ("adopted primary", &|| unsafe { Context::from_raw(primary) }),
            ("current", &|| {
                let _guard = Device::get(0)?.primary_context()?.make_current()?;
                Context::current().map(|context| context.expect("it is current"))
            }),
        ];
        for (name, obtain) in ways {
            stage.sweep(
                name,
                || Ok(()),
                |()| obtain(),
                |(), context| works(&context.or_else(|_| obtain())?),
            );
        }
        Ok(())
    })
}

fn making_a_handle_survives_each_failure() -> TestResult {
    Stage::run(|stage| {
        for kind in EVERY_KIND.iter() {
            let make = |site: &mut Gpu| kind.make(site, 1);
            stage.sweep(
                kind.name(),
                || primary_site(0),
                make,
                |mut site, made| {
                    // A completion keeps the failure of its own making until it is awaited.
                    let made = made.and_then(|handle| match kind.name() {
                        "completion" => handle.check(&site).map(|()| handle),
                        _ => Ok(handle),
                    });
                    Ok(made.or_else(|_| make(&mut site))?.check(&site)?)
                },
            );
        }
        Ok(())
    })
}

/// A handle in the primary context, with work pending there, and a site from which to use it next.
fn with_visitor(kind: usize, second: impl Fn() -> Result<Context>) -> Result<(Handle, Gpu)> {
    let home = primary_site(0)?;
    let handle = EVERY_KIND[kind].make(&home, 1)?;
    let context = if handle.roams() {
        second()?
    } else {
        home.context
    };
    Ok((handle, site(context)?))
}

fn using_a_handle_survives_each_failure() -> TestResult {
    Stage::run(|stage| {
        let second = stage.second();
        let operation = |(handle, site): &mut (Handle, Gpu)| {
            handle.queue(site, 2)?;
            handle.check(site)
        };
        for (index, kind) in EVERY_KIND.iter().enumerate() {
            stage.sweep(
                kind.name(),
                || with_visitor(index, &second),
                operation,
                |mut state, _| Ok(operation(&mut state)?),
            );
        }
        Ok(())
    })
}

fn releasing_a_handle_survives_each_failure() -> TestResult {
    Stage::run(|stage| {
        let second = stage.second();
        for (index, kind) in EVERY_KIND.iter().enumerate() {
            let set_up = || {
                let (mut handle, site) = with_visitor(index, &second)?;
                handle.queue(&site, 2)?;
                Ok((Some(handle), site))
            };
            // Where the visitor is of another context, the handle is the last of its own.
            for (verb, close) in [("closing", true), ("dropping", false)] {
                let release = |(handle, site): &mut (Option<Handle>, Gpu)| {
                    handle
                        .take()
                        .filter(|_| close)
                        .map_or(Ok(()), |handle| handle.close())?;
                    site.stream.synchronize()
                };
                let name = format!("{verb} {}", kind.name());
                stage.sweep(&name, set_up, release, |(_, site), _| works(&site.context));
            }
        }
        Ok(())
    })
}

fn releasing_a_stale_handle_survives_each_failure() -> TestResult {
    skip_without_reset()?;
    Stage::run(|stage| {
        let device = Device::get(0)?;
        for kind in EVERY_KIND.iter() {
            let set_up = || {
                let stale = kind.make(&primary_site(0)?, 1)?;
                // SAFETY: this thread is the only one, and no other context has work.
                unsafe { device.reset() }?;
                let site = primary_site(0)?;
                Ok((Some(stale), kind.make(&site, 2)?, site))
            };
            let close = |(stale, ..): &mut (Option<Handle>, Handle, Gpu)| {
                stale.take().map_or(Ok(()), |stale| stale.close())
            };
            stage.sweep(kind.name(), set_up, close, |(_, successor, site), _| {
                Ok(successor.check(&site)?)
            });
        }
        // SAFETY: likewise.
        let reset = |_: &mut Gpu| unsafe { device.reset() };
        stage.sweep(
            "reset",
            || primary_site(0),
            reset,
            |site, outcome| {
                ensure!(site.context.is_alive() == outcome.is_err());
                works(&device.primary_context()?)
            },
        );
        Ok(())
    })
}

fn releasing_a_context_survives_each_failure() -> TestResult {
    Stage::run(|stage| {
        let (device, second) = (Device::get(0)?, stage.second());
        for (name, obtain) in [
            ("primary", Device::primary_context as fn(_) -> _),
            ("created", Device::create_context),
        ] {
            let set_up = || {
                let mut scene = Scene::new(obtain(device)?, second()?)?;
                operations::use_what_a_context_keeps(&mut scene)?;
                Ok(Some(scene.here.context))
            };
            let close =
                |context: &mut Option<Context>| context.take().map_or(Ok(()), Context::close);
            stage.sweep(name, set_up, close, |_, _| works(&obtain(device)?));
        }
        Ok(())
    })
}

fn sweep_operations(table: &[(&str, Operation)]) -> TestResult {
    Stage::run(|stage| {
        let second = stage.second();
        let set_up = || Scene::new(Device::get(0)?.primary_context()?, second()?);
        for &(name, operation) in table {
            let mut scene = set_up()?;
            operation(&mut scene).context(name.to_owned())?;
            let expected = scene.contents()?;
            drop(scene);
            stage.sweep(name, set_up, operation, |mut scene, outcome| {
                let host = scene.host;
                sim().drain();
                ensure!(
                    scene.host == host,
                    "the host slice was written after the call"
                );
                scene.check_earlier_work()?;
                outcome.or_else(|_| operation(&mut scene))?;
                ensure!(scene.contents()? == expected, "the result is wrong");
                Ok(())
            });
        }
        Ok(())
    })
}

fn queries_and_settings_survive_each_failure() -> TestResult {
    sweep_operations(operations::QUERIES)
}

fn copies_and_fills_survive_each_failure() -> TestResult {
    sweep_operations(operations::COPIES)
}

fn launches_and_graphs_survive_each_failure() -> TestResult {
    sweep_operations(operations::LAUNCHES)
}
