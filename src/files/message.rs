//! Messages that mention options, which each caller spells in its own way.

use std::fmt;

/// An option that a [`Message`] mentions. Most are fields of [`Options`](super::Options).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Setting {
    /// The format or scheme to convert to.
    Target,
    /// The format that [`Checkpoint::open_as`](super::Checkpoint::open_as) takes.
    Format,
    /// A cast's overflow policy.
    Overflow,
    /// Rounding without changing a tensor's format.
    FakeQuant,
    /// The file that weights the search for scales.
    Importance,
    /// The patterns to include.
    Include,
    /// The patterns to exclude.
    Exclude,
    /// The other targets for some tensors.
    Override,
    /// A scheme's block shape.
    Block,
    /// Replacing the output.
    Force,
    /// The one loader to write for.
    Loader,
    /// Quantizing what is not proven.
    AnyArchitecture,
}

impl Setting {
    /// Its name in the library, such as `fake_quant`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Target => "target",
            Self::Format => "format",
            Self::Overflow => "overflow",
            Self::FakeQuant => "fake_quant",
            Self::Importance => "importance",
            Self::Include => "include",
            Self::Exclude => "exclude",
            Self::Override => "override",
            Self::Block => "block",
            Self::Force => "force",
            Self::Loader => "loader",
            Self::AnyArchitecture => "any_architecture",
        }
    }

    /// A mention of this option with a value.
    pub(super) fn with(self, value: impl fmt::Display) -> Message {
        Message(vec![Fragment::Setting(self, Some(value.to_string()))])
    }

    pub(super) fn in_library(self, value: Option<&str>) -> String {
        format!("`{}{}`", self.name(), value.map(|value| format!(": {value}")).unwrap_or_default())
    }
}

/// Text in which the options are still data. It prints them as the library names them, and
/// [`Error::spelled`](super::Error::spelled) takes another spelling.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Message(Vec<Fragment>);

#[derive(Clone, Debug, PartialEq, Eq)]
enum Fragment {
    Text(String),
    Setting(Setting, Option<String>),
}

/// Joins texts, settings and messages into a [`Message`].
macro_rules! message {
    ($($part:expr),*) => { Message::join([$(Message::from($part)),*]) };
}
pub(super) use message;

impl Message {
    pub(super) fn join(parts: impl IntoIterator<Item = Self>) -> Self {
        Self(parts.into_iter().flat_map(|part| part.0).collect())
    }

    pub(super) fn spelled(&self, spell: impl Fn(Setting, Option<&str>) -> String) -> String {
        let text = |fragment: &Fragment| match fragment {
            Fragment::Text(text) => text.clone(),
            Fragment::Setting(setting, value) => spell(*setting, value.as_deref()),
        };
        self.0.iter().map(text).collect()
    }
}

impl<Text: Into<String>> From<Text> for Message {
    fn from(text: Text) -> Self {
        Self(vec![Fragment::Text(text.into())])
    }
}

impl From<Setting> for Message {
    fn from(setting: Setting) -> Self {
        Self(vec![Fragment::Setting(setting, None)])
    }
}

impl fmt::Display for Message {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.spelled(Setting::in_library))
    }
}
