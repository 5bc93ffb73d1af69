//! Finding adapters, and opening one.

use std::sync::LazyLock;

use futures_intrusive::sync::Mutex;
use wgpu::{Adapter, AdapterInfo, Backend, DeviceType};

use super::context::describe;
use super::handle::Gpu;
use crate::spec::{Error, Result};

#[cfg(target_family = "wasm")]
const HOW_TO_GET_ONE: &str =
    "Use a browser with WebGPU turned on, and serve the page over HTTPS or from localhost";
#[cfg(not(target_family = "wasm"))]
const HOW_TO_GET_ONE: &str = "Install your GPU's Vulkan, Metal or DX12 driver, or a software one \
    (on Debian and Ubuntu: apt-get install mesa-vulkan-drivers), and check WGPU_BACKEND";

/// One thread at a time lists or opens adapters, as wgpu can abort if several open OpenGL at once.
static DRIVERS: LazyLock<Mutex<()>> = LazyLock::new(|| Mutex::new((), true));

/// A lower rank is better. A discrete GPU comes first, OpenGL after the other backends, and
/// software last.
fn rank(adapter: &Adapter) -> (bool, bool, bool) {
    let AdapterInfo { device_type, backend, .. } = adapter.get_info();
    (device_type == DeviceType::Cpu, backend == Backend::Gl, device_type != DeviceType::DiscreteGpu)
}

/// The version that starts a desktop OpenGL driver's description. That of OpenGL ES starts with words.
fn desktop_gl_version(description: &str) -> Option<(u32, u32)> {
    let mut numbers = description.split(['.', ' ']).map(str::parse);
    Some((numbers.next()?.ok()?, numbers.next()?.ok()?))
}

/// Fails if the adapter is of no use, as far as that shows without opening it.
fn screen(adapter: &Adapter) -> Result<(), String> {
    let (info, flags) = (adapter.get_info(), adapter.get_downlevel_capabilities().flags);
    if !flags.contains(wgpu::DownlevelFlags::COMPUTE_SHADERS) {
        return Err("it has no compute shaders".to_owned());
    }
    // NVIDIA gives wgpu OpenGL 3.3 with compute shaders as an extension, which wgpu lists but cannot use.
    match desktop_gl_version(&info.driver_info) {
        Some((major, minor)) if info.backend == Backend::Gl && (major, minor) < (4, 2) => {
            Err(format!("it has OpenGL {major}.{minor}, and wgpu's compute shaders need 4.2"))
        }
        _ => Ok(()),
    }
}

async fn request(adapter: &Adapter, limits: wgpu::Limits) -> Result<Gpu, wgpu::RequestDeviceError> {
    let descriptor = wgpu::DeviceDescriptor {
        label: Some("narrowcast"),
        required_limits: limits,
        memory_hints: wgpu::MemoryHints::MemoryUsage,
        ..Default::default()
    };
    let (device, queue) = adapter.request_device(&descriptor).await?;
    Ok(Gpu::from_device(&device, &queue))
}

/// Opens the adapter with all of its limits, or says why it is of no use.
async fn try_open(adapter: &Adapter) -> Result<Gpu, String> {
    screen(adapter)?;
    request(adapter, adapter.limits()).await.map_err(|error| format!("opening it failed: {error}"))
}

/// The program chooses wgpu's backends, and wgpu panics if it has chosen none.
fn has_backend() -> bool {
    !wgpu::Instance::enabled_backend_features().is_empty()
}

fn is_wanted(name: &str, wanted: &str) -> bool {
    name.to_lowercase().contains(&wanted.trim().to_lowercase())
}

/// A search among the adapters of the backends in `WGPU_BACKEND`.
struct Search {
    /// The adapter's name must contain this, which may be empty.
    wanted: String,
    /// The name of every adapter, wanted or not.
    present: Vec<String>,
    unusable: Vec<(AdapterInfo, String)>,
}

impl Search {
    /// The search, and the wanted adapters, the best first.
    async fn start(name: Option<&str>) -> (Self, Vec<Adapter>) {
        let descriptor = wgpu::InstanceDescriptor::new_without_display_handle_from_env();
        let backends = descriptor.backends;
        let mut adapters = match has_backend() {
            true => wgpu::Instance::new(descriptor).enumerate_adapters(backends).await,
            false => Vec::new(),
        };
        adapters.sort_by_cached_key(rank);
        let wanted = name.map(str::to_owned).or_else(|| std::env::var("WGPU_ADAPTER_NAME").ok());
        let wanted = wanted.unwrap_or_default();
        let name_of = |adapter: &Adapter| describe(&adapter.get_info());
        let present = adapters.iter().map(name_of).collect();
        adapters.retain(|adapter| is_wanted(&name_of(adapter), &wanted));
        (Self { wanted, present, unusable: Vec::new() }, adapters)
    }

    /// Why the search found nothing, and what to do about it.
    fn failure(&self, hardware_only: bool) -> Error {
        let Self { wanted, present, unusable } = self;
        let reason = |(info, why): &_| format!(". {} cannot be used: {why}", describe(info));
        let reasons: String = unusable.iter().map(reason).collect();
        let is_named = present.iter().any(|name| is_wanted(name, wanted));
        Error::NoAdapter(if !has_backend() {
            "wgpu was built with no backend; turn on one of its features, such as `vulkan`".into()
        } else if !is_named && !present.is_empty() {
            format!("no adapter is named {wanted:?}; there are: {}", present.join("; "))
        } else if hardware_only && is_named {
            format!("no hardware GPU was found{reasons}")
        } else if unusable.len() < present.len() {
            format!("no usable adapter is named {wanted:?}{reasons}")
        } else {
            format!("no GPU adapter was found{reasons}. {HOW_TO_GET_ONE}")
        })
    }
}

impl Gpu {
    /// An adapter's name, with its backend, and whether it is software.
    pub fn describe(info: &AdapterInfo) -> String {
        describe(info)
    }

    /// The adapters that open and run compute shaders, the best first.
    ///
    /// They are those of the backends in `WGPU_BACKEND` whose name contains `name`, in any case, or
    /// else what `WGPU_ADAPTER_NAME` holds. Fails, saying what to do, if there is none.
    ///
    /// Each is opened once to try it, so [`open_async`](Self::open_async) gets the best one sooner.
    pub async fn adapters(name: Option<&str>) -> Result<Vec<Adapter>> {
        Self::survey(name).await.0
    }

    /// The [`adapters`](Self::adapters), and each one that was left out as unusable, with the reason.
    pub async fn survey(name: Option<&str>) -> (Result<Vec<Adapter>>, Vec<(AdapterInfo, String)>) {
        let _alone = DRIVERS.lock().await;
        let (mut search, candidates) = Search::start(name).await;
        let mut usable = Vec::new();
        for adapter in candidates {
            let verdict = match adapter.get_info().backend {
                // A browser's adapter gives one device only, which is left for the caller.
                Backend::BrowserWebGpu => screen(&adapter),
                _ => try_open(&adapter).await.map(drop),
            };
            match verdict {
                Ok(()) => usable.push(adapter),
                Err(why) => search.unusable.push((adapter.get_info(), why)),
            }
        }
        (if usable.is_empty() { Err(search.failure(false)) } else { Ok(usable) }, search.unusable)
    }

    /// Opens a device on `adapter`, with no optional feature.
    pub async fn from_adapter(adapter: &Adapter, limits: wgpu::Limits) -> Result<Self> {
        let _alone = DRIVERS.lock().await;
        let opened = request(adapter, limits).await.map_err(|error| error.to_string());
        // wgpu's error is terse, so a known reason takes its place.
        opened.map_err(|cause| Error::Gpu {
            adapter: describe(&adapter.get_info()),
            cause: screen(adapter).err().unwrap_or(cause),
        })
    }

    /// Goes down the ranking until an adapter opens, and touches none after it.
    pub(crate) async fn open_best(name: Option<&str>, hardware_only: bool) -> Result<Self> {
        let _alone = DRIVERS.lock().await;
        let (mut search, mut candidates) = Search::start(name).await;
        candidates.retain(|it| !hardware_only || it.get_info().device_type != DeviceType::Cpu);
        for adapter in candidates {
            match try_open(&adapter).await {
                Ok(gpu) => return Ok(gpu),
                Err(why) => search.unusable.push((adapter.get_info(), why)),
            }
        }
        Err(search.failure(hardware_only))
    }

    /// Opens the best of the [`adapters`](Self::adapters), which may be a software one.
    pub async fn open_async() -> Result<Self> {
        Self::open_best(None, false).await
    }

    /// Opens the best of the [`adapters`](Self::adapters), which may be a software one.
    #[cfg(not(target_family = "wasm"))]
    pub fn open() -> Result<Self> {
        pollster::block_on(Self::open_async())
    }
}

#[cfg(test)]
mod tests {
    use super::desktop_gl_version;

    #[test]
    fn only_desktop_opengl_has_a_version_to_screen() {
        assert_eq!(desktop_gl_version("3.3.0 NVIDIA 580.178.04"), Some((3, 3)));
        assert_eq!(desktop_gl_version("4.5 (Core Profile) Mesa 22.3.6"), Some((4, 5)));
        assert_eq!(desktop_gl_version("OpenGL ES 3.2 Mesa 22.3.6"), None);
        assert_eq!(desktop_gl_version(""), None);
    }
}
