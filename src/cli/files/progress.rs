//! The progress bar, and stopping cleanly on a signal.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use narrowcast::files::Progress;

/// A bar on stderr, if that is a terminal. It vanishes when dropped.
pub struct Bar {
    bar: ProgressBar,
    stop: Arc<AtomicBool>,
}

impl Bar {
    pub fn new() -> Self {
        let style = ProgressStyle::with_template("{wide_bar} {percent:>3}%  {eta} left");
        let bar = ProgressBar::no_length().with_style(style.expect("the template is valid"));
        Self { bar: bar.with_finish(ProgressFinish::AndClear), stop: Arc::default() }
    }

    /// Lets Ctrl-C stop the work between pieces, so that it cleans up. A second one kills it.
    pub fn catching_signals(self) -> std::io::Result<Self> {
        #[cfg(any(unix, windows))]
        for signal in [signal_hook::consts::SIGINT, signal_hook::consts::SIGTERM] {
            signal_hook::flag::register_conditional_default(signal, self.stop.clone())?;
            signal_hook::flag::register(signal, self.stop.clone())?;
        }
        // A terminal that closes may send this one twice, so the second does not kill.
        #[cfg(unix)]
        if !outlives_terminal() {
            signal_hook::flag::register(signal_hook::consts::SIGHUP, self.stop.clone())?;
        }
        // With a handler, a write past `ulimit -f` is an error, and not the end of the process.
        #[cfg(unix)]
        signal_hook::flag::register(signal_hook::consts::SIGXFSZ, Arc::default())?;
        Ok(self)
    }
}

/// Whether SIGHUP is ignored, as under `nohup`, which a handler would undo.
#[cfg(target_os = "linux")]
fn outlives_terminal() -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    let ignored = mask.and_then(|mask| u128::from_str_radix(mask.trim(), 16).ok());
    ignored.is_none_or(|ignored| ignored >> (signal_hook::consts::SIGHUP - 1) & 1 == 1)
}

/// Whether we may be under `nohup`, which leaves neither stream on the terminal.
#[cfg(all(unix, not(target_os = "linux")))]
fn outlives_terminal() -> bool {
    use std::io::IsTerminal;
    !std::io::stdout().is_terminal() && !std::io::stderr().is_terminal()
}

impl Progress for Bar {
    fn begin(&self, total: u64) {
        self.bar.set_length(total);
    }

    fn advance(&self, elements: u64) {
        self.bar.inc(elements);
    }

    fn should_stop(&self) -> bool {
        self.stop.load(Ordering::Relaxed)
    }
}
