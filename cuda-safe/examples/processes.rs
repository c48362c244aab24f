//! Starts a second process, which reads our GPU memory and writes its answer there.

use anyhow::{Context as _, Result, ensure};
use cuda_safe::{Context, Device, DeviceBuffer, IpcEvent, IpcHandle};
use std::env;
use std::io::{self, Read, Write};
use std::process::{Command, Stdio};

/// Tells the program that it is the second process.
const IS_IMPORTER: &str = "EXAMPLE_IS_IMPORTER";

/// Runs the example.
pub fn main() -> Result<()> {
    let context = Device::get(0)?.primary_context()?;
    match env::var_os(IS_IMPORTER) {
        None => exporter(&context),
        Some(_) => importer(&context),
    }
}

fn exporter(context: &Context) -> Result<()> {
    let stream = context.new_stream()?;
    let (mut buffer, ready) = (stream.zeroed_plain::<u32>(8)?, context.new_ipc_event()?);
    // SAFETY: both outlive the importer. It waits for the event, and we wait for its end.
    let (export, event_handle) = unsafe { (buffer.export_ipc()?, ready.export()?) };
    stream.fill(buffer.region_mut(..4)?, 7)?;
    ready.record(&stream)?;

    let mut command = Command::new(env::current_exe()?);
    command.args(env::args_os().skip(1)).env(IS_IMPORTER, "1");
    let mut child = command.stdin(Stdio::piped()).spawn()?;
    let mut pipe = child.stdin.take().context("the child has no input")?;
    let sent = pipe.write_all([*export.handle(), event_handle].as_flattened());
    drop(pipe);
    ensure!(child.wait()?.success(), "the importer failed");
    sent?;

    assert_eq!(stream.download(&buffer)?, [7; 8]);
    println!("another process copied one half of our buffer to the other");
    Ok(())
}

fn importer(context: &Context) -> Result<()> {
    let mut handles: [IpcHandle; 2] = [[0; 64]; 2];
    io::stdin().read_exact(handles.as_flattened_mut())?;
    // SAFETY: the exporter keeps the memory, and leaves it alone between its event and our end.
    let mut shared = unsafe { DeviceBuffer::<u32>::import_ipc(context, &handles[0]) }?;
    // SAFETY: the exporter keeps the event until we have ended.
    let ready = unsafe { IpcEvent::import(context, &handles[1]) }?;

    let stream = context.new_stream()?;
    stream.wait(&ready)?;
    let (question, answer) = shared.region_mut(..8)?.split_at(4)?;
    stream.copy(answer, question.as_region())?;
    Ok(stream.synchronize()?)
}
