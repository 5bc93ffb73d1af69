//! The crate's errors as Python's exceptions.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::{io, sync::LazyLock};

use narrowcast::Error;
use narrowcast::cli::Failure;
use narrowcast::files::{self, Setting};
use pyo3::exceptions::{PyKeyboardInterrupt, PyRuntimeError, PyValueError};
use pyo3::prelude::*;

/// The process that imported the module.
pub static IMPORTER: LazyLock<u32> = LazyLock::new(std::process::id);

/// A driver's state and threads do not survive a fork, and using them could hang.
pub fn refuse_gpu_after_fork(device: &str) -> PyResult<()> {
    if device.trim().eq_ignore_ascii_case("cpu") || *IMPORTER == std::process::id() {
        return Ok(());
    }
    Err(PyRuntimeError::new_err(
        "a forked process cannot use a GPU; pass device='cpu', or use multiprocessing's 'spawn'",
    ))
}

pub fn raised(error: Error) -> PyErr {
    with_text(&error, error.to_string())
}

fn with_text(error: &Error, text: String) -> PyErr {
    match error {
        Error::NoAdapter(_) | Error::Gpu { .. } | Error::Mismatch { .. } => {
            PyRuntimeError::new_err(text)
        }
        _ => PyValueError::new_err(text),
    }
}

pub fn from_failure(failure: Failure) -> PyErr {
    let error = match failure {
        Failure::Files(error) => error,
        Failure::Device(error) => return raised(error),
        Failure::Usage(text) => return PyValueError::new_err(with_keywords(&text)),
    };
    let text = error.spelled(|setting, value| {
        let keyword = match setting {
            Setting::Target => "to",
            Setting::Format => "source",
            Setting::Override => "overrides",
            other => other.name(),
        };
        match (setting, value) {
            (_, Some(value)) => format!("{keyword}='{value}'"),
            (Setting::FakeQuant | Setting::Force | Setting::AnyArchitecture, _) => {
                format!("{keyword}=True")
            }
            _ => format!("{keyword}="),
        }
    });
    match error {
        files::Error::Io { cause, .. } => io::Error::new(cause.kind(), text).into(),
        files::Error::Conversion { cause, .. } => with_text(&cause, text),
        files::Error::Interrupted => PyKeyboardInterrupt::new_err(text),
        files::Error::Variant { wanted: None, .. } => {
            PyValueError::new_err(text + " with variant=")
        }
        files::Error::Unscaled { .. } => {
            PyValueError::new_err(text + ", or allow the cast with unscaled=True")
        }
        _ => PyValueError::new_err(text),
    }
}

/// Turns each `--flag` into its keyword.
fn with_keywords(text: &str) -> String {
    let keyword = |word: &str| match word.trim_start_matches('\'').strip_prefix("--") {
        Some("from") => "source".to_owned(),
        Some("no-search'") => "search=False".to_owned(),
        Some(flag) => flag.replace('-', "_"),
        None => word.to_owned(),
    };
    // The name of a flag's value follows it in angle brackets.
    text.split(' ').filter(|word| !word.starts_with('<')).map(keyword).collect::<Vec<_>>().join(" ")
}

/// Runs `work`, and makes an ordinary exception of a panic.
pub fn contained<T>(work: impl FnOnce() -> PyResult<T>) -> PyResult<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| {
        Err(PyRuntimeError::new_err(
            "this is a bug in narrowcast; please report it with the message on stderr",
        ))
    })
}
