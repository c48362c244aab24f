use cuda_safe::{CopyBatch, DeviceBuffer, PinnedBuffer, Result, Stream, View};

type Buffer = DeviceBuffer<u32>;

fn no_copy_writes_under_a_reader(stream: &Stream, mut pinned: PinnedBuffer<u32>) -> Result<u32> {
    let elements = pinned.read()?;
    stream.copy(&mut pinned, &[1])?;
    Ok(elements[0])
}

fn no_copy_reads_under_a_writer(stream: &Stream, mut pinned: PinnedBuffer<u32>) -> Result<()> {
    let mut elements = pinned.write()?;
    stream.upload(&pinned)?;
    elements[0] = 1;
    Ok(())
}

fn a_slice_ends_with_its_guard(pinned: &PinnedBuffer<u32>) -> Result<u32> {
    let guard = pinned.read()?;
    let slice = &guard[..];
    drop(guard);
    Ok(slice[0])
}

fn a_view_ends_with_its_buffer(stream: &Stream, buffer: Buffer) -> Result<Vec<u32>> {
    let view = buffer.view([2, 2])?;
    drop(buffer);
    stream.download(view)
}

fn a_view_ends_with_its_slice(stream: &Stream, host: Vec<u32>) -> Result<Buffer> {
    let view = View::from_slice(&host, [2, 2])?;
    drop(host);
    stream.upload(view)
}

fn a_buffer_is_not_both_sides(stream: &Stream, mut buffer: Buffer) -> Result<()> {
    stream.copy(buffer.region_mut(..2)?, buffer.region(1..3)?)
}

fn a_cell_keeps_its_buffer_to_itself(stream: &Stream, mut buffer: Buffer) -> Result<()> {
    let cells = buffer.view_mut([4])?.into_cell()?;
    stream.download(&buffer)?;
    stream.fill(cells, 1)
}

fn a_batch_keeps_its_source(stream: &Stream, dst: &mut Buffer, src: Vec<u32>) -> Result<()> {
    let mut batch = CopyBatch::new();
    batch.push(dst, &src)?;
    drop(src);
    stream.copy_batch(&batch)
}

fn a_batch_keeps_its_destination(stream: &Stream, mut dst: Vec<u32>, src: &Buffer) -> Result<()> {
    let mut batch = CopyBatch::new();
    batch.push(&mut dst, src)?;
    let _first = dst[0];
    stream.copy_batch(&batch)
}

fn a_callback_borrows_nothing(stream: &Stream, count: &mut u32) -> Result<()> {
    stream.call_on_host(move || *count += 1)
}

fn main() {}
