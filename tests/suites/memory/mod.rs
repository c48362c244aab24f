//! The suite `memory`: memory that grows or that others own, and what a context sets aside.

mod adopted;
mod growable;
mod settings;

cuda_safe_tests::suite![adopted, growable, settings];
