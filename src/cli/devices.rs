//! `narrowcast devices`.

use std::io::{self, Write};

use narrowcast::{Gpu, wgpu};

use crate::cli::table;

pub fn driver(info: &wgpu::AdapterInfo) -> String {
    format!("{} {}", info.driver, info.driver_info).trim().to_owned()
}

/// Whether threads may share the GPU for long. An OpenGL device has one lock, which is held while a
/// kernel compiles, and wgpu panics in a thread that waits more than a few seconds for it.
pub fn takes_threads(gpu: &Gpu) -> bool {
    gpu.device().adapter_info().backend != wgpu::Backend::Gl
}

pub fn run() -> anyhow::Result<()> {
    let (found, unusable) = pollster::block_on(Gpu::survey(None));
    let adapters = found.as_deref().unwrap_or_default();
    let rows = adapters.iter().map(|adapter| {
        let (info, binding) =
            (adapter.get_info(), adapter.limits().max_storage_buffer_binding_size);
        vec![Gpu::describe(&info), driver(&info), format!("{} MiB", binding >> 20)]
    });
    let cpu = vec!["cpu".to_owned(), String::new(), String::new()];
    table::print(&["device", "driver", ">largest binding"], rows.chain([cpu]))?;

    for (info, why) in unusable {
        writeln!(io::stdout(), "\n{} cannot be used: {why}.", Gpu::describe(&info))?;
    }

    let best = adapters.first().map(wgpu::Adapter::get_info);
    let hardware = best.filter(|info| info.device_type != wgpu::DeviceType::Cpu);
    let auto = hardware
        .map_or("the CPU, as there is no hardware GPU".to_owned(), |info| Gpu::describe(&info));
    writeln!(io::stdout(), "\n--device auto takes {auto}. Any part of a name picks that adapter.")?;
    if let Err(why) = found {
        crate::cli::tell(format!("note: {why}"));
    }
    Ok(())
}
