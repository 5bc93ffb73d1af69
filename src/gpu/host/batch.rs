//! Grouping a chunk's dispatches into submissions that fit the buffers.

use std::ops::Range;

use crate::gpu::by_role::ByRole;
use crate::wgsl::{Dispatch, Role};

/// Dispatches that run in one submission, with the bytes of a chunk that they bind and write.
#[derive(Default)]
pub(super) struct Batch<'a> {
    pub dispatches: &'a [Dispatch],
    bound: ByRole<Option<Range<u64>>>,
    written: ByRole<Option<Range<u64>>>,
}

fn widen(known: &Option<Range<u64>>, range: Range<u64>) -> Range<u64> {
    known
        .as_ref()
        .map_or(range.clone(), |known| known.start.min(range.start)..known.end.max(range.end))
}

impl<'a> Batch<'a> {
    /// Groups dispatches so that no batch binds more than `capacity` bytes of a tensor. The scratch
    /// buffer and the state stay on the GPU between batches.
    pub fn group(dispatches: &'a [Dispatch], capacity: u64) -> Vec<Self> {
        let (mut batches, mut batch, mut first) = (Vec::new(), Self::default(), 0);
        for (nth, dispatch) in dispatches.iter().enumerate() {
            let tensors = || {
                dispatch.bindings.iter().filter(|b| !matches!(b.role, Role::Scratch | Role::State))
            };
            let mut spans = tensors().map(|b| widen(&batch.bound[b.role], b.range.clone()));
            if spans.any(|span| span.end - span.start > capacity) {
                batches.push(std::mem::take(&mut batch));
                first = nth;
            }
            for binding in tensors() {
                let role = binding.role;
                batch.bound[role] = Some(widen(&batch.bound[role], binding.range.clone()));
                if dispatch.kernel.storage().any(|storage| storage == (binding.role, true)) {
                    batch.written[role] = Some(widen(&batch.written[role], binding.used.clone()));
                }
            }
            batch.dispatches = &dispatches[first..=nth];
        }
        batches.push(batch);
        batches
    }

    pub fn bound(&self, role: Role) -> Range<u64> {
        self.bound[role].clone().unwrap_or_default()
    }

    pub fn written(&self, role: Role) -> Range<u64> {
        self.written[role].clone().unwrap_or_default()
    }
}
