//! What can go wrong with files.

use std::path::{Path, PathBuf};
use std::{borrow::Cow, fmt, io};

use super::message::{Message, Setting};
use super::tensor::name_in;
use super::verdict::Unloadable;
use crate::spec::Format;

/// The result of a fallible call on files.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call on files failed. Its message is safe to print, whatever the files hold.
///
/// It names options as the library does. [`spelled`](Self::spelled) takes other names.
#[derive(Debug)]
#[non_exhaustive]
pub enum Error {
    /// The system refused to read or write.
    Io {
        /// What was tried: `read` or `write`.
        action: &'static str,
        /// The file or folder.
        path: PathBuf,
        /// The system's reason.
        cause: io::Error,
    },
    /// An input that is malformed, cut short, past a limit or in a layout that we don't know.
    Invalid {
        /// The file or folder.
        path: PathBuf,
        /// What is wrong with it.
        problem: String,
    },
    /// Arguments that are incomplete or contradict each other.
    Usage(Message),
    /// A request that would damage something, or whose result nothing could hold or load.
    Refused(Message),
    /// A model folder that no loader would run, or from which one would compute garbage.
    Unloadable(Unloadable),
    /// The patterns and the target leave no tensor to convert.
    NothingSelected {
        /// What the target takes.
        why: Message,
    },
    /// A folder lacks the variant that was asked for, or has only variants and none was chosen.
    Variant {
        /// The folder.
        path: PathBuf,
        /// The variant that it lacks.
        wanted: Option<String>,
        /// Those to choose from.
        found: Vec<String>,
    },
    /// A value that would not survive the conversion.
    #[non_exhaustive]
    Value {
        /// The tensor that holds it.
        tensor: String,
        /// Its index in the tensor, counted row by row.
        index: u64,
        /// The value, its place and the ways out.
        problem: Message,
    },
    /// A cast that would ruin a model. [`Options::unscaled`](super::Options::unscaled) allows it.
    Unscaled {
        /// The first tensor that it would damage.
        tensor: String,
        /// The format of the cast.
        format: Format,
        /// What it would do.
        damage: Damage,
        /// The name of a target that suits the model.
        instead: &'static str,
    },
    /// The device failed, or cannot do this to the tensor's format.
    Conversion {
        /// The tensor being converted.
        tensor: String,
        /// The device's error.
        cause: crate::spec::Error,
    },
    /// [`Progress::should_stop`](super::Progress::should_stop) said so.
    Interrupted,
}

/// What a cast with no scales would do to a tensor of floats.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Damage {
    /// Most of a matrix's non-zero values would become zero.
    Erased {
        /// How many would.
        values: u64,
    },
    /// Every non-zero value would become true.
    Bool,
    /// A model folder's weights would have 8 bits or fewer.
    Coarse,
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.spelled(Setting::in_library))
    }
}

impl std::error::Error for Error {}

impl Error {
    /// Its message, in which `spell` writes each option, with the value that goes with it if any.
    ///
    /// ```
    /// use narrowcast::{Format, files::Checkpoint};
    ///
    /// let error = Checkpoint::open_as(".", Format::INT8).unwrap_err();
    /// let message = error.spelled(|setting, _| format!("{}=", setting.name()));
    /// assert!(message.starts_with("format= is for npy and raw files"));
    /// ```
    pub fn spelled(&self, spell: impl Fn(Setting, Option<&str>) -> String) -> String {
        let message = match self {
            Self::Io { action, path, cause } => {
                format!("cannot {action} {}: {cause}", path.display())
            }
            Self::Invalid { path, problem } => format!("{}: {problem}", path.display()),
            Self::Usage(why) | Self::Refused(why) => why.spelled(spell),
            Self::Unloadable(why) => why.message().spelled(spell),
            Self::NothingSelected { why } => {
                format!("no tensor is selected: {}", why.spelled(spell))
            }
            Self::Variant { path, wanted: Some(wanted), .. } => {
                format!("{} has no safetensors of the variant {wanted}", path.display())
            }
            Self::Variant { path, found, .. } => {
                format!("{} holds the variants {}; choose one", path.display(), found.join(", "))
            }
            Self::Value { tensor, problem, .. } => {
                format!("tensor {tensor}: {}", problem.spelled(spell))
            }
            Self::Conversion { tensor, cause } => format!("tensor {tensor}: {cause}"),
            Self::Unscaled { tensor, format, damage, instead } => {
                let harm = match damage {
                    Damage::Erased { values } => {
                        format!("turn most of its non-zero values ({values}) into zero")
                    }
                    Damage::Bool => "keep only which values are zero".to_owned(),
                    Damage::Coarse => "cost the model much of its accuracy".to_owned(),
                };
                format!("tensor {tensor}: an unscaled cast to {format} would {harm}; use {instead}")
            }
            Self::Interrupted => "interrupted".to_owned(),
        };
        // A name or a quoted value can be as long as its file.
        const ENDS: usize = 1000;
        if message.len() <= 2 * ENDS {
            return printable(&message).into_owned();
        }
        let head = &message[..message.floor_char_boundary(ENDS)];
        let tail = &message[message.floor_char_boundary(message.len() - ENDS)..];
        format!("{}...{}", printable(head), printable(tail))
    }

    pub(super) fn usage(why: impl Into<Message>) -> Self {
        Self::Usage(why.into())
    }

    pub(super) fn refused(why: impl Into<Message>) -> Self {
        Self::Refused(why.into())
    }

    pub(super) fn invalid(path: &Path, problem: impl Into<String>) -> Self {
        Self::Invalid { path: path.to_owned(), problem: problem.into() }
    }

    /// Gives the tensor of the part at `place` the name that patterns know it by.
    pub(super) fn in_part(mut self, place: &Path) -> Self {
        if let Self::Value { tensor, .. }
        | Self::Conversion { tensor, .. }
        | Self::Unscaled { tensor, .. } = &mut self
        {
            *tensor = name_in(place, tensor);
        }
        self
    }

    pub(super) fn conversion(tensor: &str, cause: crate::spec::Error) -> Self {
        Self::Conversion { tensor: tensor.to_owned(), cause }
    }
}

/// Says which file an I/O error is about.
pub(super) trait Context<T> {
    fn reading(self, path: &Path) -> Result<T>;
    fn writing(self, path: &Path) -> Result<T>;
}

impl<T> Context<T> for io::Result<T> {
    fn reading(self, path: &Path) -> Result<T> {
        self.map_err(|cause| match (cause.kind(), path.read_link()) {
            // The system's "no such file" puzzles whoever sees the link in a listing.
            (io::ErrorKind::NotFound, Ok(target)) => {
                Error::invalid(path, format!("it links to {}, which is missing", target.display()))
            }
            _ => Error::Io { action: "read", path: path.to_owned(), cause },
        })
    }

    fn writing(self, path: &Path) -> Result<T> {
        self.map_err(|cause| Error::Io { action: "write", path: path.to_owned(), cause })
    }
}

/// `text` with every character that could steer a terminal written as an escape.
///
/// ```
/// assert_eq!(narrowcast::files::printable("a\x1b[2J\n"), r"a\u{1b}[2J\n");
/// ```
pub fn printable(text: &str) -> Cow<'_, str> {
    let steers = |c: char| {
        let reorders = matches!(c, '\u{61C}' | '\u{200E}' | '\u{200F}' | '\u{2028}'..='\u{202E}');
        c.is_control() || reorders || ('\u{2066}'..='\u{2069}').contains(&c)
    };
    if !text.contains(steers) {
        return text.into();
    }
    let show = |c: char| if steers(c) { c.escape_default().to_string() } else { c.to_string() };
    text.chars().map(show).collect::<String>().into()
}
