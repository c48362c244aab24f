//! Uploads and downloads of permuted, reversed and stepped views of ordinary host memory.

use std::sync::mpsc::{self, TryRecvError};
use std::thread;

use anyhow::{Context, Result, anyhow, ensure};
use bytemuck::{Pod, cast_slice};
use ndarray::{Array, ArrayViewMut, Dimension, Ix1, Ix2, Ix3, s};
use serde_json::{Value, json};

use super::{Goal, Outcome};
use crate::contest::{Contest, Times, settled, worst};
use crate::rig::Rig;

/// Cuts the view out of a dense array.
type Cut<T, D> = fn(ArrayViewMut<'_, T, D>) -> ArrayViewMut<'_, T, D>;

/// The figures so far, each with the name of its point.
struct Points<'a>(&'a Rig, Vec<(String, Times)>);

impl Points<'_> {
    /// Times a view of an array of `shape` both ways. `packed` is what a user would write without views: the
    /// CPU goes between the view and a dense array that it keeps, and that is copied flat.
    fn add<T: Pod + PartialEq, D: Dimension>(
        &mut self,
        kind: &str,
        shape: D,
        cut: Cut<T, D>,
    ) -> Result<()> {
        let (rig, stream) = (self.0, self.0.context.new_stream()?);
        let data = cast_slice::<_, T>(rig.random())[..shape.size()].to_vec();
        let mut array = Array::from_shape_vec(shape, data)?;
        let expected = cut(array.view_mut()).as_standard_layout().into_owned();
        let bytes = expected.len() * size_of::<T>();
        for is_upload in [true, false] {
            let mut state = (&mut array, expected.clone(), stream.upload(&expected)?);
            let wait = || Ok(stream.synchronize()?);
            let mut contest = Contest::new(&mut state);
            contest.add("ours", |(array, _, buffer)| {
                let mut view = cut(array.view_mut());
                settled(|| match is_upload {
                    true => stream.copy(&mut *buffer, &view).map(|()| wait())?,
                    false => stream.copy(&mut view, &*buffer).map(|()| wait())?,
                })
            });
            contest.add("packed", |(array, dense, buffer)| {
                let mut view = cut(array.view_mut());
                settled(|| {
                    if is_upload {
                        dense.assign(&view);
                        stream.copy(&mut *buffer, &*dense)?;
                    } else {
                        stream.copy(&mut *dense, &*buffer)?;
                        view.assign(dense);
                    }
                    wait()
                })
            });
            contest.check(
                |(array, _, buffer)| match is_upload {
                    true => Ok(stream.fill(buffer, T::zeroed())?),
                    false => Ok(stream.fill(cut(array.view_mut()), T::zeroed())?),
                },
                |(array, _, buffer)| {
                    let is_there = stream.download(&*buffer)?.iter().eq(&expected);
                    ensure!(
                        is_there && cut(array.view_mut()) == expected,
                        "the result is wrong"
                    );
                    Ok(())
                },
            )?;
            if kind != "stepped" && bytes >= rig.size(1 << 20, 256) {
                contest.add("flat", |(_, dense, buffer)| {
                    settled(|| match is_upload {
                        true => stream.copy(&mut *buffer, &*dense).map(|()| wait())?,
                        false => stream.copy(&mut *dense, &*buffer).map(|()| wait())?,
                    })
                });
            }
            let way = if is_upload { "upload" } else { "download" };
            self.1.push((
                format!("{way} {kind} {bytes}"),
                contest.run(rig.rounds(0.04, 3))?,
            ));
        }
        Ok(())
    }
}

/// Times small reversed views, while another thread keeps uploading a large slice.
fn beside_staging(rig: &Rig) -> Result<Vec<(String, Times)>> {
    let large = &cast_slice::<_, u8>(rig.random())[..rig.size(128 << 20, 256)];
    let stream = rig.context.new_stream()?;
    let mut buffer = stream.upload(large)?;
    thread::scope(|scope| {
        // Dropping the sender stops the uploads, also after an error.
        let (running, stopped) = mpsc::channel::<()>();
        let uploads = scope.spawn(move || {
            while stopped.try_recv() == Err(TryRecvError::Empty) {
                stream.copy(&mut buffer, large)?;
                stream.synchronize()?;
            }
            anyhow::Ok(())
        });
        let mut points = Points(rig, Vec::new());
        for &kib in rig.size(&[16, 32, 64, 80, 200][..], &[1]) {
            points.add::<u32, _>("busy", Ix1(kib * 256), |all| all.slice_move(s![..;-1]))?;
        }
        drop(running);
        uploads
            .join()
            .map_err(|_| anyhow!("the uploads panicked"))??;
        Ok(points.1)
    })
}

/// Its own row is the worst point against packing, `dense` the worst against a flat copy, and `busy` the worst
/// beside another thread's staging.
pub fn run(rig: &Rig, _: &str) -> Result<Outcome> {
    let mut points = Points(rig, Vec::new());
    for &[rows, columns] in rig.size(
        &[
            [4, 4],
            [32, 32],
            [125, 128],
            [128, 160],
            [512, 512],
            [4096, 4096],
        ][..],
        &[[4, 4], [8, 9]],
    ) {
        rig.check_time()?;
        let len = rows * columns;
        points.add::<u32, _>("permuted", Ix2(rows, columns), |all| all.reversed_axes())?;
        points.add::<u32, _>("reversed", Ix1(len), |all| all.slice_move(s![..;-1]))?;
        points.add::<u32, _>("stepped", Ix1(2 * len), |all| all.slice_move(s![..;2]))?;
    }
    let frame = rig.size(Ix3(1080, 1920, 3), Ix3(9, 16, 3));
    points.add::<u8, _>("frame", frame, |all| all.permuted_axes([2, 0, 1]))?;

    let all = || points.1.iter().map(|(_, times)| times);
    let point = |(name, times): &(String, Times)| -> Value {
        let mut point = json!({"point": name});
        times
            .iter()
            .for_each(|(who, time)| point[who] = json!(time.round()));
        point
    };
    let dense = worst(all(), "flat").context("no point is large")?;
    let beside = beside_staging(rig)?;
    let busy = worst(beside.iter().map(|(_, times)| times), "packed").context("no point ran")?;
    Ok(Outcome {
        more: vec![
            ("dense", dense, &[("flat", Goal::Within(1.5))]),
            ("busy", busy, &[("packed", Goal::Within(1.2))]),
        ],
        points: Some((
            "host_views",
            points.1.iter().chain(&beside).map(point).collect(),
        )),
        ..worst(all(), "packed").context("no point ran")?.into()
    })
}
