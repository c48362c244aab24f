//! The driver functions.
