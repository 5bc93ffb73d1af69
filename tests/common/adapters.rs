//! The adapters that the tests run on.

use std::io::{self, Write};
use std::sync::LazyLock;

use narrowcast::Gpu;
use narrowcast::wgpu::{Adapter, Limits};

/// Those that work and have WebGPU's default limits, the best first. There is at least one.
pub static ADAPTERS: LazyLock<Vec<Adapter>> = LazyLock::new(|| {
    let (usable, unusable) = pollster::block_on(Gpu::survey(None));
    let (fit, small): (Vec<_>, Vec<_>) = usable
        .unwrap_or_else(|why| panic!("{why}"))
        .into_iter()
        .partition(|adapter| Limits::default().check_limits(&adapter.limits()));
    let why = "its limits are below WebGPU's defaults";
    for (info, why) in unusable.into_iter().chain(small.iter().map(|a| (a.get_info(), why.into())))
    {
        // The test harness would capture `eprintln!`.
        let note = format!("note: the tests leave out {}: {why}\n", Gpu::describe(&info));
        io::stderr().write_all(note.as_bytes()).unwrap();
    }
    assert!(
        !fit.is_empty(),
        "the tests need an adapter with WebGPU's default limits, as lavapipe has"
    );
    fit
});

/// A new device on each adapter.
pub fn open(limits: Limits) -> Vec<Gpu> {
    let open = |adapter| pollster::block_on(Gpu::from_adapter(adapter, limits.clone())).unwrap();
    ADAPTERS.iter().map(open).collect()
}

pub fn gpus() -> Vec<Gpu> {
    open(Limits::default())
}
