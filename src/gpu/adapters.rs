//! Finding adapters, and opening one.

use wgpu::{Adapter, AdapterInfo, Backend, DeviceType};

use super::Gpu;
use crate::{Error, Result};

#[cfg(target_family = "wasm")]
const HOW_TO_GET_ONE: &str =
    "Use a browser with WebGPU turned on, and serve the page over HTTPS or from localhost";
#[cfg(not(target_family = "wasm"))]
const HOW_TO_GET_ONE: &str = "Install your GPU's Vulkan, Metal or DX12 driver, or a software one \
    (on Debian and Ubuntu: apt-get install mesa-vulkan-drivers), and check WGPU_BACKEND";

/// Lower is better: a GPU of its own first, software last, and OpenGL after the other backends.
fn rank(adapter: &Adapter) -> (bool, bool, bool) {
    let AdapterInfo { device_type, backend, .. } = adapter.get_info();
    (device_type == DeviceType::Cpu, backend == Backend::Gl, device_type != DeviceType::DiscreteGpu)
}

impl Gpu {
    /// An adapter's name, with its backend, and whether it is software.
    pub fn describe(info: &AdapterInfo) -> String {
        let software = if info.device_type == DeviceType::Cpu { ", software" } else { "" };
        // Browsers keep the name from the page.
        let name = if info.name.is_empty() { "unnamed" } else { &info.name };
        format!("{name} [{:?}{software}]", info.backend)
    }

    /// The adapters that run compute shaders, the best first.
    ///
    /// They are those of the backends in `WGPU_BACKEND` whose name contains `name`, in any case, or
    /// else what `WGPU_ADAPTER_NAME` holds. Fails, saying what to do, if there is none.
    pub async fn adapters(name: Option<&str>) -> Result<Vec<Adapter>> {
        let descriptor = wgpu::InstanceDescriptor::new_without_display_handle_from_env();
        let backends = descriptor.backends;
        let mut adapters = wgpu::Instance::new(descriptor).enumerate_adapters(backends).await;
        adapters.retain(|adapter| {
            adapter
                .get_downlevel_capabilities()
                .flags
                .contains(wgpu::DownlevelFlags::COMPUTE_SHADERS)
        });
        if adapters.is_empty() {
            return Err(Error::NoAdapter(format!("no GPU adapter was found. {HOW_TO_GET_ONE}")));
        }
        adapters.sort_by_cached_key(rank);
        let wanted = name.map(str::to_owned).or_else(|| std::env::var("WGPU_ADAPTER_NAME").ok());
        let wanted = wanted.unwrap_or_default();
        let name_of = |adapter: &Adapter| Self::describe(&adapter.get_info());
        let present: Vec<_> = adapters.iter().map(name_of).collect();
        adapters.retain(|adapter| {
            name_of(adapter).to_lowercase().contains(&wanted.trim().to_lowercase())
        });
        if adapters.is_empty() {
            let present = present.join("; ");
            return Err(Error::NoAdapter(format!(
                "no adapter is named {wanted:?}; there are: {present}"
            )));
        }
        Ok(adapters)
    }

    /// Opens a device on `adapter`, with no optional feature.
    pub async fn from_adapter(adapter: &Adapter, limits: wgpu::Limits) -> Result<Self> {
        let descriptor = wgpu::DeviceDescriptor {
            label: Some("narrowcast"),
            required_limits: limits,
            memory_hints: wgpu::MemoryHints::MemoryUsage,
            ..Default::default()
        };
        match adapter.request_device(&descriptor).await {
            Ok((device, queue)) => Ok(Self::from_device(&device, &queue)),
            Err(error) => Err(Error::Gpu {
                adapter: Self::describe(&adapter.get_info()),
                cause: error.to_string(),
            }),
        }
    }

    /// Opens the best of the [`adapters`](Self::adapters), which may be a software one.
    pub async fn open_async() -> Result<Self> {
        let best = &Self::adapters(None).await?[0];
        Self::from_adapter(best, best.limits()).await
    }

    /// Opens the best of the [`adapters`](Self::adapters), which may be a software one.
    #[cfg(not(target_family = "wasm"))]
    pub fn open() -> Result<Self> {
        pollster::block_on(Self::open_async())
    }
}
