//! Serves requests from async tasks, which share one pinned buffer and await only their own part of it.

use cuda_safe::{Device, Result, SharedBuffer, Stream};
use std::thread;

/// How many numbers a reply has.
const SLOT: usize = 256;

/// Has the GPU write a reply into `slot`, and adds it up.
async fn serve(stream: Stream, slot: SharedBuffer<u32>, request: u32) -> Result<u32> {
    let mut work = stream.zeroed::<u32>(SLOT)?;
    stream.fill(&mut work, request)?;
    stream.copy(slot.region_mut(..)?, &work)?;
    let reply = slot.region(..)?.read_async().await?;
    Ok(reply.iter().sum())
}

/// Runs the example.
pub fn main() -> Result<()> {
    let context = Device::get(0)?.primary_context()?;
    let replies = context.zeroed_pinned::<u32>(4 * SLOT)?.into_shared();

    let mut tasks = Vec::new();
    for index in 0..4 {
        let slot = replies.slice(index * SLOT..(index + 1) * SLOT)?;
        let task = serve(context.new_stream()?, slot, index as u32 + 1);
        // Any executor will do. With tokio, this line is `tokio::spawn(task)`.
        tasks.push(thread::spawn(|| pollster::block_on(task)));
    }

    let sums = tasks.into_iter().map(|task| task.join().expect("no panic"));
    let sums = sums.collect::<Result<Vec<u32>>>()?;
    assert_eq!(sums, [256, 512, 768, 1024]);
    println!("four tasks got the sums {sums:?}");
    Ok(())
}
