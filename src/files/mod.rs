//! Tensor files and model folders, streamed.
