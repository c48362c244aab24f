//! Part of the cuda-safe workspace.
