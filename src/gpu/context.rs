//! A device with its queue and its limits. Everything else in this layer is built on it.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::spec::{Error, Result};
use crate::wgsl::Limits;

pub(super) struct Context {
    pub device: wgpu::Device,
    pub queue: wgpu::Queue,
    pub info: wgpu::AdapterInfo,
    pub limits: wgpu::Limits,
    pub objects_made: AtomicU64,
}

impl Context {
    pub fn new(device: &wgpu::Device, queue: &wgpu::Queue) -> Self {
        let (info, limits) = (device.adapter_info(), device.limits());
        Self {
            device: device.clone(),
            queue: queue.clone(),
            info,
            limits,
            objects_made: AtomicU64::new(0),
        }
    }

    pub fn name(&self) -> String {
        describe(&self.info)
    }

    /// The limits that a plan must keep to.
    pub fn plan_limits(&self) -> Limits {
        let limits = &self.limits;
        let workgroup_size = limits.max_compute_invocations_per_workgroup;
        Limits {
            binding_bytes: limits.max_storage_buffer_binding_size,
            offset_alignment: limits.min_storage_buffer_offset_alignment,
            workgroups: limits.max_compute_workgroups_per_dimension,
            storage_buffers: limits.max_storage_buffers_per_shader_stage,
            workgroup_size: workgroup_size.min(limits.max_compute_workgroup_size_x),
        }
    }

    /// Notes a new pipeline, bind group or buffer.
    pub fn count_object(&self) {
        self.objects_made.fetch_add(1, Ordering::Relaxed);
    }

    pub fn failure(&self, cause: impl ToString) -> Error {
        Error::Gpu { adapter: self.name(), cause: cause.to_string().trim().to_owned() }
    }

    pub fn buffer(
        &self,
        size: u64,
        usage: wgpu::BufferUsages,
        mapped: bool,
    ) -> Result<wgpu::Buffer> {
        let largest = self.limits.max_buffer_size;
        if size > largest {
            return Err(self.failure(format!(
                "the work needs a buffer of {size} bytes, and its largest has {largest}"
            )));
        }
        self.count_object();
        let label = Some("narrowcast");
        Ok(self.device.create_buffer(&wgpu::BufferDescriptor {
            label,
            size,
            usage,
            mapped_at_creation: mapped,
        }))
    }
}

/// An adapter's name, with its backend, and whether it is software.
pub(super) fn describe(info: &wgpu::AdapterInfo) -> String {
    let software = if info.device_type == wgpu::DeviceType::Cpu { ", software" } else { "" };
    // Browsers keep the name from the page.
    let name = if info.name.is_empty() { "unnamed" } else { &info.name };
    format!("{name} [{:?}{software}]", info.backend)
}

/// A panic elsewhere cannot leave these caches half-changed.
pub(super) fn lock<T>(cache: &Mutex<T>) -> MutexGuard<'_, T> {
    cache.lock().unwrap_or_else(PoisonError::into_inner)
}
