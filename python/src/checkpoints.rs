//! The command, and its reports on checkpoints.

use std::ffi::OsString;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

use narrowcast::files::Progress;
use pyo3::prelude::*;

use crate::errors::{contained, from_failure, refuse_gpu_after_fork};

/// Runs the `narrowcast` command, and gives its exit status.
#[pyfunction]
pub fn command(py: Python<'_>, line: Vec<OsString>) -> PyResult<u8> {
    py.detach(|| contained(|| Ok(narrowcast::cli::main(line))))
}

#[derive(Default)]
struct Watcher {
    total: AtomicU64,
    done: AtomicU64,
    stops: AtomicBool,
}

impl Progress for Watcher {
    fn begin(&self, total: u64) {
        self.total.store(total, Relaxed);
    }

    fn advance(&self, elements: u64) {
        self.done.fetch_add(elements, Relaxed);
    }

    fn should_stop(&self) -> bool {
        self.stops.load(Relaxed)
    }
}

/// Runs a command about files on another thread, and gives its JSON.
///
/// Python handles signals only on its own threads, so this one waits, and calls `tick(done, total)`.
/// An exception from either stops the work, which then cleans up.
#[pyfunction]
pub fn report(
    py: Python<'_>,
    line: Vec<OsString>,
    device: &str,
    tick: Py<PyAny>,
) -> PyResult<Vec<u8>> {
    refuse_gpu_after_fork(device)?;
    let watcher = &Watcher::default();
    let wait = || {
        std::thread::scope(|scope| {
            let (sender, receiver) = channel();
            let work = move || {
                sender.send(contained(|| {
                    narrowcast::cli::report(line, watcher).map_err(from_failure)
                }))
            };
            std::thread::Builder::new().spawn_scoped(scope, work)?;
            loop {
                match receiver.recv_timeout(Duration::from_millis(50)) {
                    Err(RecvTimeoutError::Timeout) => {}
                    result => return result.expect("the worker always answers"),
                }
                let progress = (watcher.done.load(Relaxed), watcher.total.load(Relaxed));
                let ticked = Python::attach(|py| {
                    py.check_signals().and_then(|()| tick.call1(py, progress).map(drop))
                });
                ticked.inspect_err(|_| watcher.stops.store(true, Relaxed))?;
            }
        })
    };
    py.detach(|| contained(wait))
}
