//! Permutations of dense arrays, against a flat copy of as many bytes.

mod shapes;

use anyhow::{Context, Result, ensure};
use bytemuck::{Pod, cast_slice};
use cuda_safe::{DeviceBuffer, LaunchConfig};
use serde_json::json;

use super::Goal::{Share, Within};
use super::{Outcome, Targets};
use crate::cold::ColdTimer;
use crate::contest::{Contest, Times, settled, worst};
use crate::rig::Rig;
use shapes::{Permutation, SIZES};

/// Room for any of the cases.
struct Arrays<'a> {
    /// Whose stream copies.
    rig: &'a Rig,
    /// Random bytes.
    src: DeviceBuffer<u8>,
    /// As long.
    dst: DeviceBuffer<u8>,
}

impl<'a> Arrays<'a> {
    /// Allocates for the largest of `cases`.
    fn new(rig: &'a Rig, cases: &[Permutation]) -> Result<Self> {
        let bytes = cases.iter().map(Permutation::bytes).max().unwrap_or(0);
        Ok(Self {
            rig,
            src: rig.stream.upload(&cast_slice(rig.random())[..bytes])?,
            dst: rig.stream.zeroed(bytes)?,
        })
    }

    /// Queues the copy.
    fn permute(&mut self, case: &Permutation) -> Result<()> {
        match case.element {
            1 => self.permute_as::<u8>(case),
            2 => self.permute_as::<u16>(case),
            4 => self.permute_as::<f32>(case),
            8 => self.permute_as::<f64>(case),
            _ => self.permute_as::<[f64; 2]>(case),
        }
    }

    /// `T` has the size of the case's elements.
    fn permute_as<T: Pod>(&mut self, case: &Permutation) -> Result<()> {
        let src = self.src.region(..case.bytes())?.cast::<T>()?;
        let dst = self.dst.region_mut(..case.bytes())?.cast::<T>()?;
        let turned = src.dyn_view(&case.shape[..])?.permute(&case.axes)?;
        Ok(self.rig.stream.copy(dst, turned)?)
    }

    /// Queues a flat copy of the case's size.
    fn flat(&mut self, case: &Permutation) -> Result<()> {
        let (dst, src) = (
            self.dst.region_mut(..case.bytes())?,
            self.src.region(..case.bytes())?,
        );
        Ok(self.rig.stream.copy(dst, src)?)
    }

    /// Fails unless the copy is right. A kernel that works out each byte's place checks it.
    fn check(&mut self, case: &Permutation) -> Result<()> {
        let stream = &self.rig.stream;
        stream.fill(&mut self.dst, 0)?;
        self.permute(case)?;
        let stride = |axis: usize| case.element * case.shape[axis + 1..].iter().product::<usize>();
        let axes = case
            .axes
            .iter()
            .map(|&axis| (case.shape[axis], stride(axis)));
        let mut words = [0; 45];
        for (at, (len, stride)) in axes.chain([(case.element, 1)]).enumerate() {
            (words[0], words[1 + at], words[23 + at]) = (at as u64 + 1, len as u64, stride as u64);
        }
        let (kernel, mut wrong) = (
            self.rig.module.function("check_permutation")?,
            stream.zeroed::<u32>(1)?,
        );
        let config = LaunchConfig::new(self.rig.size(4096, 1), 256);
        // SAFETY: these are the kernel's parameters, and the permutation stays within its bytes.
        unsafe {
            stream.launch(
                &kernel,
                config,
                (&self.dst, &self.src, case.bytes() as u32, words, &mut wrong),
            )
        }?;
        ensure!(stream.download(&wrong)? == [0], "the result is wrong");
        Ok(())
    }
}

/// Times each case on the GPU, also against the script's contender `other`.
fn measure(rig: &Rig, cases: &[Permutation], other: &'static str) -> Result<Vec<Times>> {
    let (mut arrays, timer) = (Arrays::new(rig, cases)?, &ColdTimer::new(rig)?);
    let has_torch = rig.torch.is_there(rig);
    let one = |case: &Permutation| {
        rig.check_time()?;
        let request = format!("{other} {}", json!([case.element, case.shape, case.axes]));
        arrays.check(case).with_context(|| request.clone())?;
        let mut contest = Contest::new(&mut arrays);
        contest.add("ours", |arrays| timer.time(|| arrays.permute(case)));
        contest.add("flat", |arrays| timer.time(|| arrays.flat(case)));
        if has_torch {
            rig.torch.join(rig, other, &request, &mut contest);
        }
        contest.run(rig.rounds(0.0, 5))
    };
    cases.iter().map(one).collect()
}

/// Lists every case for the JSON.
fn points(cases: &[Permutation], all: &[Times]) -> Vec<serde_json::Value> {
    let point = |(case, times): (&Permutation, &Times)| {
        let Permutation {
            name,
            element,
            shape,
            axes,
        } = case;
        let mut point = json!({"name": name, "element": element, "permutation": format!("{shape:?} by {axes:?}")});
        times
            .iter()
            .for_each(|(who, time)| point[who] = json!(time.round()));
        point
    };
    cases.iter().zip(all).map(point).collect()
}

/// Its own row is the worst case among elements of two bytes or more.
pub fn run(rig: &Rig, _: &str) -> Result<Outcome> {
    let cases = shapes::all(rig);
    let all = measure(rig, &cases, "torch")?;
    let of = |wanted: &dyn Fn(usize) -> bool| {
        let chosen = cases
            .iter()
            .zip(&all)
            .filter(|(case, _)| wanted(case.element));
        Vec::from_iter(chosen.map(|(_, times)| times))
    };
    let slowest = |wanted| worst(of(wanted), "flat").context("no case ran");
    let mut more: Vec<(_, _, Targets)> = vec![(
        "bytes",
        slowest(&|size| size == 1)?,
        &[("flat", Share(0.65))],
    )];
    for (size, name) in
        SIZES
            .into_iter()
            .zip(["median_1", "median_2", "median_4", "median_8", "median_16"])
    {
        let mut same = of(&|other| other == size);
        same.sort_by(|a, b| (a["ours"] / a["flat"]).total_cmp(&(b["ours"] / b["flat"])));
        let targets: Targets = match size {
            1 => &[("flat", Share(0.88))],
            2 | 4 => &[("flat", Share(0.92))],
            _ => &[("flat", Share(0.9))],
        };
        more.push((name, same[same.len() / 2].clone(), targets));
    }
    if let Some(times) = worst(&all, "torch") {
        more.push(("torch", times, &[("torch", Within(1.0))]));
    }
    Ok(Outcome {
        more,
        points: Some(("layouts", points(&cases, &all))),
        ..slowest(&|size| size > 1)?.into()
    })
}

/// The worst of the named cases against `torch.compile`.
pub fn compiled(rig: &Rig, _: &str) -> Result<Outcome> {
    let cases = Vec::from_iter(shapes::named(rig));
    let all = measure(rig, &cases, "compiled")?;
    let times = worst(&all, "compiled").or_else(|| worst(&all, "flat"));
    Ok(Outcome {
        points: Some(("layouts_compiled", points(&cases, &all))),
        ..times.context("no case ran")?.into()
    })
}

/// Reversing 20 axes of two `f32`, from the call to the end of a synchronize.
pub fn high_rank(rig: &Rig, _: &str) -> Result<Outcome> {
    let rank = rig.size(20, 10);
    let case = Permutation {
        name: "high_rank",
        element: 4,
        shape: vec![2; rank],
        axes: (0..rank).rev().collect(),
    };
    let mut arrays = Arrays::new(rig, std::slice::from_ref(&case))?;
    arrays.check(&case)?;
    let (mut contest, wait) = (Contest::new(&mut arrays), || {
        Ok(rig.stream.synchronize()?)
    });
    contest.add("ours", |arrays| {
        settled(|| arrays.permute(&case).and_then(|()| wait()))
    });
    contest.add("flat", |arrays| {
        settled(|| arrays.flat(&case).and_then(|()| wait()))
    });
    Ok(contest.run(rig.rounds(0.3, 51))?.into())
}
