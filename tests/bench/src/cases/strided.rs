//! Strided copies of the field, timed on the GPU with a cold cache.

use anyhow::Result;

use super::Outcome;
use crate::block::{Block, Window};
use crate::cold::ColdTimer;
use crate::contest::Contest;
use crate::memory::{Memory, Route};
use crate::rig::Rig;

/// The face at x = 1, into a dense buffer.
fn face(rig: &Rig) -> Block {
    let n = rig.side();
    Block {
        shape: [n, n, 1],
        dst: Window::new(0, n, 1),
        src: Window::new(1, n, n),
    }
}

/// Packing an x face.
pub fn pack_x(rig: &Rig, name: &str) -> Result<Outcome> {
    measure(rig, Route::Device, face(rig), Some(name))
}

/// Unpacking an x face.
pub fn unpack_x(rig: &Rig, name: &str) -> Result<Outcome> {
    let Block { shape, dst, src } = face(rig);
    measure(
        rig,
        Route::Device,
        Block {
            shape,
            dst: src,
            src: dst,
        },
        Some(name),
    )
}

/// Packing an x face into pinned memory, which PyTorch has no single operation for.
pub fn pack_x_pinned(rig: &Rig, _: &str) -> Result<Outcome> {
    measure(rig, Route::ToPinned, face(rig), None)
}

/// Packing all but the outermost cells.
pub fn interior(rig: &Rig, name: &str) -> Result<Outcome> {
    let (n, inner) = (rig.side(), rig.side() - 2);
    let (dst, src) = (
        Window::new(0, inner, inner),
        Window::new(n * n + n + 1, n, n),
    );
    measure(
        rig,
        Route::Device,
        Block {
            shape: [inner; 3],
            dst,
            src,
        },
        Some(name),
    )
}

/// Swapping the first and the last axis, which the driver has no call for.
pub fn transpose(rig: &Rig, name: &str) -> Result<Outcome> {
    let n = rig.side();
    let (dst, src) = (
        Window::new(0, n, n),
        Window {
            offset: 0,
            strides: [1, n, n * n],
        },
    );
    measure(
        rig,
        Route::Device,
        Block {
            shape: [n; 3],
            dst,
            src,
        },
        Some(name),
    )
}

/// Times `block`, also against the script's case `torch`.
fn measure(rig: &Rig, route: Route, block: Block, torch: Option<&str>) -> Result<Outcome> {
    let pinned = if route == Route::ToPinned {
        block.checked_len()
    } else {
        0
    };
    let mut memory = Memory::<f64>::new(rig, &rig.stream, pinned)?;
    let timer = &ColdTimer::new(rig)?;
    let shapes = match block.as_one_plane() {
        _ if block.src.strides[2] != 1 => vec![],
        Some(plane) => vec![("driver", plane), ("driver_3d", block)],
        None => vec![("driver", block)],
    };
    let calls = shapes
        .iter()
        .map(|(name, block)| Ok((*name, memory.driver(route, block)?)));
    let calls = calls.collect::<Result<Vec<_>>>()?;

    let mut contest = Contest::new(&mut memory);
    contest.add("ours", |memory| timer.time(|| memory.ours(route, &block)));
    for (name, call) in calls {
        contest.add(name, move |_| {
            // SAFETY: `Memory::driver` checked the bounds, and the timer waits for the copy.
            timer.time(|| unsafe { call.queue(&rig.stream) })
        });
    }
    contest.check(
        |memory| memory.spoil(route, &block),
        |memory| memory.verify(route, &block),
    )?;
    if torch == Some("interior") {
        let flat = Block::flat(block.shape.iter().product(), 0, 0);
        contest.add("flat", move |memory| {
            timer.time(|| memory.ours(route, &flat))
        });
    }
    if let Some(case) = torch {
        rig.torch.join(rig, "torch", case, &mut contest);
    }
    let mut times = contest.run(rig.rounds(1.2, 51))?;
    if let Some(&shaped) = times.get("driver_3d") {
        times
            .entry("driver")
            .and_modify(|best| *best = best.min(shaped));
    }
    Ok(times.into())
}
