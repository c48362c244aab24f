use cuda_safe::*;

fn a_guard_keeps_its_range_borrowed(stream: &Stream, mut pinned: PinnedBuffer<u8>) -> Result<()> {
    let guard = pinned.region(..1)?.read()?;
    stream.fill(&mut pinned, 1)?;
    drop(guard);
    Ok(())
}

fn a_future_keeps_its_handle_alive(shared: SharedBuffer<u8>) -> Result<()> {
    let future = shared.region_mut(..)?.write_async();
    drop(shared);
    drop(future);
    Ok(())
}

fn a_loan_keeps_its_memory_borrowed(stream: &Stream, mut data: DeviceBuffer<u8>) -> Result<()> {
    let _loan = stream.loan(&mut data)?;
    stream.download(&data).map(drop)
}

fn a_loan_keeps_its_stream_borrowed(stream: Stream, data: &DeviceBuffer<u8>) -> Result<()> {
    let _loan = stream.loan(data)?;
    stream.close()
}

struct Temporary(Stream);

impl Describe for Temporary {
    fn describe<'a>(&'a self, fields: &mut Fields<'a>) -> Result<()> {
        let dropped_before_the_launch = self.0.zeroed::<u8>(1)?;
        fields.member(&dropped_before_the_launch)
    }
}

fn main() {}
