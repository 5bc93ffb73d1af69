//! Work that only keeps a GPU busy. An idle one drops its clock, and then reads several times slow.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};
use std::{panic, thread};

use anyhow::Result;
use narrowcast::Gpu;

use super::gpu::{Copy, storage, time_pass};
use crate::cli::devices;

const BYTES: usize = 16 << 20;
/// Long enough that the gaps between submissions are a small part of the time.
const BURST: Duration = Duration::from_millis(4);

pub struct Load<'a> {
    pub gpu: &'a Gpu,
    copy: Copy,
    /// The copies in one burst.
    calls: u32,
}

impl<'a> Load<'a> {
    pub fn new(gpu: &'a Gpu) -> Result<Self> {
        let copy = Copy::new(gpu, (&storage(gpu, BYTES)?, BYTES), (&storage(gpu, BYTES)?, BYTES));
        let mut load = Self { gpu, copy, calls: 1 };
        // The first burst also pays for compiling, and for clearing the buffers.
        load.burst()?;
        while load.calls < 1 << 12 && load.burst()? < BURST {
            load.calls *= 2;
        }
        Ok(load)
    }

    /// Keeps the GPU busy for a few milliseconds, and says how long.
    pub fn burst(&self) -> Result<Duration> {
        time_pass(self.gpu, self.calls, &|pass| self.copy.record_in(pass))
    }

    pub fn run_for(&self, duration: Duration) -> Result<()> {
        let start = Instant::now();
        self.run_while(|| start.elapsed() < duration)
    }

    /// Keeps the GPU busy from another thread while `work`, which is not timed, runs on this one.
    pub fn during<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        if !devices::takes_threads(self.gpu) {
            return work();
        }
        let done = AtomicBool::new(false);
        thread::scope(|scope| {
            let busy = scope.spawn(|| self.run_while(|| !done.load(Relaxed)));
            // The other thread must end even if this one panics.
            let result = panic::catch_unwind(panic::AssertUnwindSafe(work));
            done.store(true, Relaxed);
            let (result, busy) = result
                .and_then(|result| Ok((result, busy.join()?)))
                .unwrap_or_else(|cause| panic::resume_unwind(cause));
            result.and_then(|value| busy.map(|()| value))
        })
    }

    fn run_while(&self, goes_on: impl Fn() -> bool) -> Result<()> {
        while goes_on() {
            self.burst()?;
        }
        Ok(())
    }
}
