//! The calls whose form depends on wgpu's version. No other file makes them.

use super::context::Context;
use crate::spec::Result;

/// The number of a submission. A browser gives none.
pub(super) type Submission = Option<wgpu::SubmissionIndex>;

impl Context {
    pub fn submit(&self, encoder: wgpu::CommandEncoder) -> Result<Submission> {
        let submission = self.queue.submit([encoder.finish()]);
        if submission.is_none() && self.info.backend != wgpu::Backend::BrowserWebGpu {
            return Err(self.failure("the work was refused; the device may be lost"));
        }
        Ok(submission)
    }

    /// The first `size` bytes of a buffer that is mapped for reading.
    pub fn view(&self, buffer: &wgpu::Buffer, size: u64) -> Result<wgpu::BufferView> {
        buffer.get_mapped_range(..size).map_err(|error| self.failure(error))
    }

    /// The first `size` bytes of a buffer that is mapped for writing.
    pub fn view_mut(&self, buffer: &wgpu::Buffer, size: u64) -> Result<wgpu::BufferViewMut> {
        buffer.get_mapped_range_mut(..size).map_err(|error| self.failure(error))
    }
}
