//! Runs the operations that are too rare or too long for the interpreter's loop.

use super::copies::{self, Pending};
use super::spaces::Spaces;
use super::{print, thread};
use crate::Fault;
use crate::code::{Extent, Service, ServiceOp};

/// Runs a service for the thread `id`, and returns its result.
#[cold]
pub fn run(
    op: &ServiceOp,
    operands: &[u64],
    id: [u32; 3],
    local: &mut Vec<u8>,
    pending: &mut Pending,
    spaces: &mut Spaces<'_, '_>,
) -> Result<u64, Fault> {
    let unsupported = || Fault::Unsupported {
        line: op.line,
        instruction: op.instruction.to_string(),
    };
    match (op.service, operands) {
        (Service::Print, &[format, values]) => return print::printf(format, values, local, spaces),
        (Service::Assert, &[condition, file, line, function, _]) => {
            let mut text = |address| print::string(address, local, spaces);
            let (condition, file, function) = (text(condition)?, text(file)?, text(function)?);
            let [block, thread] = [spaces.id, id].map(|[x, y, z]| format!("[{x},{y},{z}]"));
            return Err(Fault::Assert(format!(
                "{file}:{}: {function}: block: {block}, thread: {thread} Assertion `{condition}` failed.",
                line as u32
            )));
        }
        (Service::BadIndex, &[index, len]) => {
            return Err(Fault::BadIndex {
                index: index as i64,
                len,
                block: spaces.id,
                thread: id,
            });
        }
        (Service::Malloc, &[size]) => {
            return Ok(spaces.grid.memory.allocate(size as usize).unwrap_or(0));
        }
        (Service::Free, &[0]) => {}
        (Service::Free, &[address]) => spaces.grid.memory.free(address)?,
        (Service::SetConditional, &[handle, value]) => {
            spaces.grid.memory.set_conditional(handle, value as u32)?;
        }
        (Service::Alloca, &[size, align]) => {
            let (size, align) = (size as u32 as usize, align as u16 as usize);
            return Ok(thread::grow(local, Extent { size, align })? as u64);
        }
        (Service::CopyAsync, &[dst, src, size @ (4 | 8 | 16), read]) => {
            pending.issue(dst, src, size as usize, read as u32 as usize, spaces)?;
        }
        (Service::CommitCopies, []) => pending.commit(),
        (Service::AwaitGroups, &[left]) => pending.finish(left as u32 as usize, spaces)?,
        (Service::AwaitCopies, []) => pending.finish_all(spaces)?,
        (Service::CopyBulk, &[dst, src, size]) => {
            return copies::bulk(dst, src, (size as u32).into(), spaces);
        }
        (Service::CopyTile { store }, &[tile, map, ref corner @ ..]) => {
            return copies::tile(store, tile, map, corner, spaces)?.ok_or_else(unsupported);
        }
        _ => return Err(unsupported()),
    }
    Ok(0)
}
