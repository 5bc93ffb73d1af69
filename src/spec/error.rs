//! What can go wrong.

use super::format::Format;

/// The result of a fallible call in this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A name that names nothing.
    #[error("unknown {what} {name:?}; did you mean {nearest}?")]
    UnknownName {
        /// The kind of thing looked for.
        what: &'static str,
        /// The name given.
        name: String,
        /// The known name that is most like it.
        nearest: String,
    },

    /// A custom float format that cannot exist.
    #[error("invalid custom format: {0}")]
    InvalidFormat(String),

    /// A scheme whose parts do not go together.
    #[error("invalid scheme: {0}")]
    InvalidScheme(String),

    /// Text that is not in the form of an operation, or of one of its parts.
    #[error("{0}")]
    InvalidText(String),

    /// Text that is not a number, or a code that its format does not have.
    #[error("{0}")]
    InvalidNumber(String),

    /// An operation that has no meaning on these formats.
    #[error("{0}")]
    Unsupported(String),

    /// A slice or buffer that does not fit the operation.
    #[error("the {which} {problem}")]
    Memory {
        /// Which one: `input`, `output`, `scales`, `state` or `rows`.
        which: &'static str,
        /// What is wrong, and what is needed.
        problem: String,
    },

    /// An element that has no result, such as NaN in a format with no NaN.
    #[error("element {index}, {value}, has no value in {to}")]
    #[non_exhaustive]
    NoResult {
        /// The first such element's index in the whole tensor.
        index: u64,
        /// Its value, as text.
        value: String,
        /// Its value, to the nearest float64. A byte that is no bool is NaN.
        number: f64,
        /// The format that a round trip had reached, if it failed on the way back.
        via: Option<Format>,
        /// The format that does not hold it.
        to: Format,
    },

    /// No GPU adapter could be opened.
    #[error("{0}")]
    NoAdapter(String),

    /// The GPU ran out of memory, was lost or refused the work.
    #[error("{adapter} failed: {cause}")]
    Gpu {
        /// The adapter's name.
        adapter: String,
        /// What wgpu reported.
        cause: String,
    },

    /// A GPU's answer differs from the CPU's or, in a self-test, the CPU's from the reference's.
    #[error(
        "{adapter} gave a wrong {what} at index {index}: {got:#X} instead of {expected:#X}{}{}. \
         This is a bug in the driver or in narrowcast. Please report it to narrowcast, with this \
         message and the output of `narrowcast selftest`",
        input.map(|bits| format!(", from the input {bits:#X}")).unwrap_or_default(),
        probe.as_ref().map(|probe| format!(", in a test of new kernels ({probe})")).unwrap_or_default()
    )]
    #[non_exhaustive]
    Mismatch {
        /// The adapter's name.
        adapter: String,
        /// What differs: an element, a scale or a count.
        what: &'static str,
        /// The index of the first difference, in the whole tensor.
        index: u64,
        /// The bits of the input element there.
        input: Option<u64>,
        /// The adapter's bits.
        got: u64,
        /// The right bits.
        expected: u64,
        /// The operation of the test that found it, if that was `prepare`'s own. The index is then in that test's
        /// tensor, and the caller's buffers are untouched.
        probe: Option<String>,
    },
}
