//! The suite `copies`: every operand, engine and option, against a plain copy on the CPU.

mod random;
mod support;

cuda_safe_tests::suite![random];
