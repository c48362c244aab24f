//! Seeded programs that create, clone, use, move, reset and drop, over several contexts.

use anyhow::Context as _;
use cuda_safe::{Context, ContextGuard, Device, Result};
use cuda_safe_tests::{Rng, TestResult, count, rng, tests};

use super::handles::Handle;
use super::kinds::KINDS;
use super::support::*;
use crate::common::Gpu;

tests![random_programs_use_no_dead_handle_and_leak_nothing.sim_only()];

/// The steps of one program. After each, everything is dropped and nothing may be left.
const STEPS: usize = 500;
const MOST_SITES: usize = 5;
const MOST_HANDLES: usize = 24;

struct Program {
    sites: Vec<Gpu>,
    handles: Vec<Handle>,
    guards: Vec<(Context, ContextGuard)>,
    /// The ids of the contexts that were reset.
    dead: Vec<u64>,
}

fn random_programs_use_no_dead_handle_and_leak_nothing() -> TestResult {
    let (mut rng, steps) = (rng(), count(4_000, 4_000));
    for first in (0..steps).step_by(STEPS) {
        // With another library's retain, the end of the primary context hides no leak.
        let theirs = rng.bool().then_some(Device::get(0)?).map(Foreign::retain);
        let mut program = Program {
            sites: Vec::new(),
            handles: Vec::new(),
            guards: Vec::new(),
            dead: Vec::new(),
        };
        for step in first..steps.min(first + STEPS) {
            program
                .step(&mut rng)
                .with_context(|| format!("step {step}"))?;
            let newest = program.guards.last().map(|(context, _)| context.as_raw());
            assert_eq!(current(), newest.unwrap_or_default(), "step {step}");
        }
        drop(program);
        let leaks = cuda_safe_tests::sim().leaks();
        assert!(
            leaks.keys().all(|&kind| kind == "primary retain"),
            "from step {first}: {leaks:?}"
        );
        drop(theirs);
        assert_nothing_is_left(&format!("from step {first}"));
    }
    Ok(())
}

fn take<T>(items: &mut Vec<T>, rng: &mut Rng) -> Option<T> {
    (!items.is_empty()).then(|| items.remove(rng.usize(..items.len())))
}

/// Runs `work` here or, now and then, on a new thread.
fn somewhere<R: Send>(rng: &mut Rng, work: impl FnOnce() -> R + Send) -> R {
    if rng.u8(..8) == 0 {
        on_new_thread(work)
    } else {
        work()
    }
}

impl Program {
    fn is_dead(&self, context: &Context) -> bool {
        context.id().is_some_and(|id| self.dead.contains(&id))
    }

    /// Checks that a call succeeded if and only if all its contexts are alive.
    fn judge<T>(
        &self,
        what: &str,
        contexts: &[&Context],
        outcome: Result<T>,
    ) -> TestResult<Option<T>> {
        for context in contexts {
            assert_eq!(context.is_alive(), !self.is_dead(context));
        }
        if contexts.iter().any(|context| self.is_dead(context)) {
            assert_stale(what, outcome);
            return Ok(None);
        }
        Ok(Some(outcome.with_context(|| what.to_owned())?))
    }

    fn step(&mut self, rng: &mut Rng) -> TestResult {
        let Some(at) = rng.choice(0..self.sites.len()) else {
            return self.add_site(rng);
        };
        let site = &self.sites[at];
        match rng.u8(..100) {
            0 if can_reset() => self.reset(Device::get(rng.usize(..2))?, rng.bool())?,
            0..4 if self.sites.len() < MOST_SITES => self.add_site(rng)?,
            0..6 => {
                let site = self.sites.remove(at);
                somewhere(rng, || drop(site));
            }
            6..8 => {
                let guard = self.judge("a guard", &[&site.context], site.context.make_current())?;
                self.guards
                    .extend(guard.map(|guard| (site.context.clone(), guard)));
            }
            8..11 => drop(take(&mut self.guards, rng)),
            11..33 if self.handles.len() < MOST_HANDLES => {
                let (kind, stamp) = (KINDS[rng.usize(..KINDS.len())], rng.u32(..));
                let made = somewhere(rng, || kind.make(site, stamp));
                let made = self.judge(kind.name(), &[&site.context], made)?;
                self.handles.extend(made);
            }
            11..45 => match take(&mut self.handles, rng) {
                Some(handle) if rng.bool() => somewhere(rng, || handle.close())?,
                handle => somewhere(rng, || drop(handle)),
            },
            45..50 => {
                let clone = rng
                    .choice(&self.handles)
                    .and_then(|handle| handle.try_clone());
                self.handles.extend(clone);
            }
            _ => self.use_a_handle(at, rng)?,
        }
        Ok(())
    }

    fn add_site(&mut self, rng: &mut Rng) -> TestResult {
        let (device, is_primary) = (Device::get(rng.usize(..2))?, rng.u8(..3) > 0);
        let obtain = if is_primary {
            Device::primary_context
        } else {
            Device::create_context
        };
        self.sites.push(somewhere(rng, || site(obtain(device)?))?);
        Ok(())
    }

    fn use_a_handle(&mut self, at: usize, rng: &mut Rng) -> TestResult {
        let Some(mut handle) = take(&mut self.handles, rng) else {
            return Ok(());
        };
        let (chosen, own) = (&self.sites[at], handle.context().clone());
        let at_home;
        let site = if self.is_dead(&own)
            || (handle.roams() && !self.is_dead(&chosen.context))
            || chosen.context == own
        {
            chosen
        } else {
            at_home = site(own.clone())?;
            &at_home
        };
        let (stamp, queues) = (rng.u32(..), rng.u8(..3) > 0);
        let outcome = somewhere(rng, || {
            if queues {
                handle.queue(site, stamp)
            } else {
                handle.check(site)
            }
        });
        self.judge(handle.name(), &[&own], outcome)?;
        self.handles.push(handle);
        Ok(())
    }

    fn reset(&mut self, device: Device, by_another_library: bool) -> TestResult {
        let primary = device.primary_context()?;
        if by_another_library {
            // That would cost the process its mipmaps, which `resets` tests.
            self.handles
                .retain(|handle| handle.name() != "mipmap" || *handle.context() != primary);
        }
        // The contract keeps other contexts' work off the primary's memory, and the stamps need the
        // primary's own work to land. The library is not told, so it takes both for unfinished.
        let of_handles = self.handles.iter().map(|handle| handle.context());
        let of_guards = self.guards.iter().map(|(context, _)| context);
        for context in self
            .sites
            .iter()
            .map(|site| &site.context)
            .chain(of_handles)
            .chain(of_guards)
        {
            if !self.is_dead(context) {
                let _guard = context.make_current()?;
                // SAFETY: a context is current.
                unsafe { raw!(cuCtxSynchronize()) };
            }
        }
        // SAFETY: no other thread is running, and all work has finished.
        unsafe {
            match by_another_library {
                true => raw!(cuDevicePrimaryCtxReset_v2(device.as_raw())),
                false => device.reset()?,
            }
        }
        self.dead.extend(primary.id());
        Ok(())
    }
}
