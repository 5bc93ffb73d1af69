//! The calls whose form depends on wgpu's version. No other file makes them.

use rayon::prelude::*;
use wgpu::WriteOnly;

use super::context::Context;
use crate::spec::Result;

/// The number of a submission. A browser gives none.
pub(super) type Submission = Option<wgpu::SubmissionIndex>;

impl Context {
    pub fn submit(&self, encoder: wgpu::CommandEncoder) -> Result<Submission> {
        let submission = self.queue.submit([encoder.finish()]);
        // wgpu 30 always gives a number, and reports refused work through the error scopes.
        #[cfg(not(feature = "wgpu-31"))]
        let submission = Some(submission);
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

/// Copies each task's `bytes` to the next part of `target`, and hands the task on to a thread.
pub(super) fn copy_each<T: Send>(
    tasks: impl Iterator<Item = T> + Send,
    bytes: fn(&T) -> &[u8],
    mut target: WriteOnly<'_, [u8]>,
) -> impl ParallelIterator<Item = T> {
    let with_room = tasks.map(move |task| {
        let room;
        (room, target) = std::mem::take(&mut target).split_at(bytes(&task).len());
        (task, room)
    });
    let copy = move |(task, mut room): (T, WriteOnly<'_, [u8]>)| {
        room.copy_from_slice(bytes(&task));
        task
    };
    #[cfg(feature = "wgpu-31")]
    return with_room.par_bridge().map(copy);
    // wgpu 30 does not let mapped memory go to another thread, so this one copies it all.
    #[cfg(not(feature = "wgpu-31"))]
    return with_room.map(copy).collect::<Vec<_>>().into_par_iter();
}
