//! Binding dispatches to buffers, and recording them.
//!
//! A dispatch's parameters lie in a slot of a uniform buffer, which a dynamic offset picks. So a
//! bind group serves again with new parameters, and work that is already recorded keeps its own.

use std::collections::HashMap;
use std::num::NonZeroU64;
use std::ops::Range;
use std::sync::{Arc, Weak};

use wgpu::{BufferBinding, BufferUsages};

use super::context::Context;
use super::pipelines::{Pipeline, Pipelines};
use crate::spec::Result;
use crate::wgsl::{Dispatch, Kernel, Role};

/// A new pool has slots for this many plans like its first.
const FIRST_PLANS: usize = 8;

/// A buffer, and the offset in it at which a slice starts.
pub(super) type Start<'a> = (&'a wgpu::Buffer, u64);

/// Dispatches that are ready to record.
#[derive(Clone, Debug, Default)]
pub(super) struct Steps {
    steps: Vec<Step>,
    /// Their slots are not used again while any copy of this lives. A pool's first are never used again.
    lease: Option<Arc<()>>,
}

#[derive(Clone, Debug)]
struct Step {
    pipeline: wgpu::ComputePipeline,
    bind_group: wgpu::BindGroup,
    slot_offset: u32,
    workgroups: u32,
}

impl Steps {
    /// Binds `dispatches` once. `find` gives the buffer for each role, and where its slice starts.
    pub fn bind<'a>(
        context: &Context,
        dispatches: &[Dispatch],
        pipelines: &Pipelines,
        rows: Option<Start<'a>>,
        find: impl Fn(Role) -> (&'a wgpu::Buffer, i128),
    ) -> Result<Self> {
        Pool::default().bind(&Binder { context, pipelines, rows, find: &find }, dispatches)
    }

    pub fn record_in(&self, pass: &mut wgpu::ComputePass<'_>) {
        for Step { pipeline, bind_group, slot_offset, workgroups } in &self.steps {
            pass.set_pipeline(pipeline);
            pass.set_bind_group(0, bind_group, &[*slot_offset]);
            pass.dispatch_workgroups(*workgroups, 1, 1);
        }
        if let Some(lease) = self.lease.clone() {
            // If the encoder is dropped instead, so is this.
            pass.on_submitted_work_done(move || drop(lease));
        }
    }

    pub fn record(&self, encoder: &mut wgpu::CommandEncoder) {
        self.record_in(&mut encoder.begin_compute_pass(&wgpu::ComputePassDescriptor::default()));
    }
}

/// What a bind group is made from.
pub(super) struct Binder<'b, 'a> {
    pub context: &'b Context,
    pub pipelines: &'b Pipelines,
    pub rows: Option<Start<'a>>,
    /// A role's buffer, and what to add to a binding's range to get its place in that.
    pub find: &'b dyn Fn(Role) -> (&'a wgpu::Buffer, i128),
}

/// The slots and bind groups of one set of buffers.
#[derive(Debug, Default)]
pub(super) struct Pool {
    pages: Vec<Page>,
    /// The first plan's slots are held by this, so that recording it needs no callback.
    first_lease: Option<Arc<()>>,
}

/// One uniform buffer of slots.
#[derive(Debug)]
struct Page {
    buffer: wgpu::Buffer,
    leases: Vec<Weak<()>>,
    bind_groups: HashMap<(Kernel, Vec<Range<u64>>), wgpu::BindGroup>,
}

impl Pool {
    /// Writes the parameters of `dispatches` into free slots. This makes a buffer only if too few are
    /// free, and a bind group only for ranges that are new.
    pub fn bind(&mut self, binder: &Binder<'_, '_>, dispatches: &[Dispatch]) -> Result<Steps> {
        let context = binder.context;
        let slot_bytes = Dispatch::PARAMETER_BYTES
            .next_multiple_of(context.limits.min_uniform_buffer_offset_alignment.into());
        let most_slots = (context.limits.max_buffer_size / slot_bytes).clamp(1, 1 << 16) as usize;
        let (lease, mut steps) = (Arc::new(()), Vec::with_capacity(dispatches.len()));
        for dispatches in dispatches.chunks(most_slots) {
            let (page, first) =
                self.free_slots(context, dispatches.len(), most_slots, slot_bytes)?;
            let mut bytes = vec![0; dispatches.len() * slot_bytes as usize];
            for ((slot, dispatch), room) in
                (first..).zip(dispatches).zip(bytes.chunks_mut(slot_bytes as usize))
            {
                let parameters: &[u8] = bytemuck::cast_slice(dispatch.parameters());
                room[..parameters.len()].copy_from_slice(parameters);
                page.leases[slot] = Arc::downgrade(&lease);
                steps.push(Step {
                    pipeline: binder.pipelines[&dispatch.kernel].pipeline.clone(),
                    bind_group: page.bind_group(binder, dispatch),
                    slot_offset: (slot as u64 * slot_bytes) as u32,
                    workgroups: dispatch.workgroups,
                });
            }
            context.queue.write_buffer(&page.buffer, first as u64 * slot_bytes, &bytes);
        }
        let lease = match self.first_lease {
            None => self.first_lease.replace(lease),
            Some(_) => Some(lease),
        };
        Ok(Steps { steps, lease })
    }

    /// Makes the bind groups of `dispatches` now, so that a later step finds them.
    pub fn anticipate(&mut self, binder: &Binder<'_, '_>, dispatches: &[Dispatch]) {
        for page in &mut self.pages {
            dispatches.iter().for_each(|dispatch| drop(page.bind_group(binder, dispatch)));
        }
    }

    /// A page, and the first of `count` free slots in a row there.
    fn free_slots(
        &mut self,
        context: &Context,
        count: usize,
        most: usize,
        slot_bytes: u64,
    ) -> Result<(&mut Page, usize)> {
        let free_in = |page: &Page| {
            page.leases
                .windows(count)
                .position(|slots| slots.iter().all(|lease| lease.strong_count() == 0))
        };
        if let Some((nth, first)) =
            self.pages.iter().enumerate().find_map(|(nth, page)| Some((nth, free_in(page)?)))
        {
            return Ok((&mut self.pages[nth], first));
        }
        // A later plan may have a tail dispatch for each of the first plan's.
        let slots = (self.pages.last().map_or(FIRST_PLANS * count, |page| page.leases.len()) * 2)
            .clamp(count, most);
        let buffer = context.buffer(
            slots as u64 * slot_bytes,
            BufferUsages::UNIFORM | BufferUsages::COPY_DST,
            false,
        )?;
        Ok((
            self.pages.push_mut(Page {
                buffer,
                leases: std::iter::repeat_with(Weak::new).take(slots).collect(),
                bind_groups: HashMap::new(),
            }),
            0,
        ))
    }
}

impl Page {
    fn bind_group(&mut self, binder: &Binder<'_, '_>, dispatch: &Dispatch) -> wgpu::BindGroup {
        /// Steps whose ranges all differ must not pile up bind groups.
        const MOST_KEPT: usize = 64;
        let key = (
            dispatch.kernel,
            dispatch.bindings.iter().map(|binding| binding.range.clone()).collect(),
        );
        if let Some(known) = self.bind_groups.get(&key) {
            return known.clone();
        }
        let mut entries = vec![entry(0, (&self.buffer, 0), Dispatch::PARAMETER_BYTES)];
        entries.extend(dispatch.bindings.iter().map(|binding| {
            let ((buffer, shift), Range { start, end }) =
                ((binder.find)(binding.role), binding.range.clone());
            entry(binding.role as u32, (buffer, (i128::from(start) + shift) as u64), end - start)
        }));
        let rows = binder.rows.filter(|_| dispatch.kernel.reads_rows());
        entries.extend(rows.map(|start| entry(Kernel::ROWS_BINDING, start, Kernel::ROWS_BYTES)));
        binder.context.count_object();
        let Pipeline { layout, .. } = &*binder.pipelines[&dispatch.kernel];
        let bind_group = binder.context.device.create_bind_group(&wgpu::BindGroupDescriptor {
            label: None,
            layout,
            entries: &entries,
        });
        if self.bind_groups.len() == MOST_KEPT {
            self.bind_groups.clear();
        }
        self.bind_groups.entry(key).or_insert(bind_group).clone()
    }
}

fn entry(binding: u32, (buffer, offset): Start<'_>, size: u64) -> wgpu::BindGroupEntry<'_> {
    let resource = BufferBinding { buffer, offset, size: NonZeroU64::new(size) };
    wgpu::BindGroupEntry { binding, resource: wgpu::BindingResource::Buffer(resource) }
}
