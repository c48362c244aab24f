//! Holding a launch against what its kernel says of itself.

use super::Function;
use crate::args::Argument;
use crate::error::{brief, invalid};
use crate::order::{Claim, Mode, Queue};
use crate::{Error, Result};
use cuda_safe_compile::code::Access;
use smallvec::SmallVec;

/// The claims of a launch that no borrow has made.
pub(super) type Added<'a> = SmallVec<[Claim<'a>; 4]>;

/// Returns the claims on a kernel's globals. Unless the arguments `are_usual`, it also refuses wrong ones, and claims
/// for writing what is borrowed shared and is written all the same.
#[inline(never)]
pub(super) fn look_closer<'a>(
    queue: &Queue<'_>,
    function: &'a Function,
    arguments: &'a [Argument<'a>],
    are_usual: bool,
) -> Result<Added<'a>> {
    let mut added = Added::from_iter(function.0.globals.iter().map(|global| global.claim()));
    let (kernel, name) = (&function.0.kernel, function.name());
    let Some(parameters) = kernel.parameters().filter(|_| !are_usual) else {
        return Ok(added);
    };
    let passed = arguments.iter().filter(|argument| argument.is_parameter());
    if let Some(reason) = kernel.refusal(name, passed.clone().map(|argument| argument.given)) {
        return Err(Error::InvalidArgument(reason));
    }
    for (index, (parameter, argument)) in parameters.iter().zip(passed).enumerate() {
        // The borrows say which of an array's pointers are written, unless they say that none is.
        let is_any_written = parameter.writes_by_index() && !argument.has_write();
        for (offset, claim) in argument.shared().filter(|(_, it)| queue.counts_claim(it)) {
            match (parameter.access(offset), claim.resource.is_read_only()) {
                (Access::Write, true) => {
                    return Err(invalid!(
                        "argument {index} of {}, counting from 0, is read-only memory{}, and the kernel writes it; \
                         pass a copy",
                        brief(name),
                        claim.resource.name.aside()
                    ));
                }
                (access, false) if access >= Access::MayWrite || is_any_written => {
                    added.push(Claim {
                        mode: Mode::Write,
                        ..claim.clone()
                    })
                }
                _ => {}
            }
        }
    }
    Ok(added)
}
