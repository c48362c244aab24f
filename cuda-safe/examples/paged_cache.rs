//! A cache of pages that grows in place, and whose pages move in one batch of copies.

use cuda_safe::{CopyBatch, Device, Result};

/// How many numbers a page has.
const PAGE: usize = 1024;

/// Runs the example.
pub fn main() -> Result<()> {
    let stream = Device::get(0)?.primary_context()?.new_stream()?;
    let page = |index: usize| index * PAGE..(index + 1) * PAGE;

    // It has addresses for 4,096 pages, and takes memory only as it grows.
    let mut cache = stream.zeroed_growable::<u32>(3 * PAGE, 4096 * PAGE)?;
    for index in 0..3 {
        stream.fill(cache.region_mut(page(index))?, 10 + index as u32)?;
    }
    let address = cache.as_raw();
    cache.grow(&stream, 1024 * PAGE)?;
    assert_eq!(cache.as_raw(), address);

    // The parts of a cell can be both sides of a copy. The batch checks that they do not collide.
    let moves = [(1000, 0), (7, 1), (512, 2)];
    let cells = cache.view_mut([1024 * PAGE])?.into_cell()?;
    let mut batch = CopyBatch::new();
    for (to, from) in moves {
        batch.push(cells.slice(page(to))?, cells.slice(page(from))?)?;
    }
    stream.copy_batch(&batch)?;

    for (to, from) in moves {
        let copied = stream.download(cells.slice(page(to))?)?;
        assert_eq!(copied, [10 + from as u32; PAGE]);
    }
    println!("grew from 3 pages to 1024 at one address, and copied three in one batch");
    Ok(())
}
