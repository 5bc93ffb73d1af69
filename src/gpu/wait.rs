//! Waiting for the GPU, and catching its errors without touching the device's handlers.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use futures_intrusive::channel::shared::{OneshotReceiver, OneshotSender, oneshot_channel};
use wgpu::ErrorFilter;

use super::compat::Submission;
use super::context::Context;
use crate::spec::Result;

/// What the calling thread does while the GPU works.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Wait {
    #[cfg(not(target_family = "wasm"))]
    Block,
    Yield,
}

type Outcome = std::result::Result<(), String>;

/// Runs `work`, and turns a panic into its message. wgpu panics if the device is lost while it
/// waits, or while it maps a buffer.
fn surviving<T>(work: impl FnOnce() -> T) -> std::result::Result<T, String> {
    catch_unwind(AssertUnwindSafe(work))
        .map_err(|_| "wgpu panicked; the device may be lost".to_owned())
}

/// A buffer that is being mapped.
pub(super) struct Mapping {
    #[cfg_attr(target_family = "wasm", expect(dead_code, reason = "nothing polls there"))]
    sender: Arc<OneshotSender<Outcome>>,
    receiver: OneshotReceiver<Outcome>,
}

impl Mapping {
    pub fn start(buffer: &wgpu::Buffer, mode: wgpu::MapMode) -> Self {
        let (sender, receiver) = oneshot_channel();
        let sender = Arc::new(sender);
        let callback = Arc::clone(&sender);
        buffer.map_async(mode, .., move |result| {
            // Nobody listens if the call was dropped.
            let _ =
                callback.send(result.map_err(|error| format!("{error}; the device may be lost")));
        });
        Self { sender, receiver }
    }
}

impl Context {
    /// Has the device work through `submission`, which ends the mappings one way or another.
    #[cfg(not(target_family = "wasm"))]
    fn drive(&self, submission: Submission, mappings: &[Mapping], wait: Wait) -> Result<()> {
        let device = self.device.clone();
        let senders: Vec<_> = mappings.iter().map(|mapping| mapping.sender.clone()).collect();
        let poll = move || {
            let until = wgpu::PollType::Wait { submission_index: submission, timeout: None };
            let polled = surviving(|| device.poll(until).map_err(|error| error.to_string()));
            if let Err(cause) = polled.flatten() {
                senders.iter().for_each(|sender| drop(sender.send(Err(cause.clone()))));
            }
        };
        match wait {
            Wait::Block => poll(),
            Wait::Yield => {
                drop(std::thread::Builder::new().spawn(poll).map_err(|e| self.failure(e))?)
            }
        }
        Ok(())
    }

    /// The browser drives its device itself.
    #[cfg(target_family = "wasm")]
    fn drive(&self, _: Submission, _: &[Mapping], _: Wait) -> Result<()> {
        Ok(())
    }

    /// Waits until `submission` is done and the buffers are mapped, or the device is lost.
    pub async fn finish(
        &self,
        submission: Submission,
        mappings: Vec<Mapping>,
        wait: Wait,
    ) -> Result<()> {
        self.drive(submission, &mappings, wait)?;
        for mapping in mappings {
            mapping
                .receiver
                .receive()
                .await
                .unwrap_or(Ok(()))
                .map_err(|cause| self.failure(cause))?;
        }
        Ok(())
    }

    /// Runs `work` inside error scopes. The future gives the first error that it caused.
    pub fn catching<T>(
        &self,
        work: impl FnOnce() -> Result<T>,
    ) -> (Result<T>, impl Future<Output = Result<()>>) {
        let filters = [ErrorFilter::Validation, ErrorFilter::Internal, ErrorFilter::OutOfMemory];
        let [validation, internal, memory] =
            filters.map(|filter| self.device.push_error_scope(filter));
        let value = surviving(work).map_err(|cause| self.failure(cause)).flatten();
        // The guards belong to this thread, so they go before anything is awaited.
        let errors = [memory.pop(), internal.pop(), validation.pop()];
        (value, async move {
            for error in errors {
                if let Some(error) = error.await {
                    return Err(self.failure(error));
                }
            }
            Ok(())
        })
    }
}
