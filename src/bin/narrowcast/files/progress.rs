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
        // With a handler, a write past `ulimit -f` is an error, and not the end of the process.
        #[cfg(unix)]
        signal_hook::flag::register(signal_hook::consts::SIGXFSZ, Arc::default())?;
        Ok(self)
    }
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
