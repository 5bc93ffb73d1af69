//! The grammar of the text forms: a name, and then settings such as `seed=7` in any order.

use std::{fmt, str::FromStr};

use super::error::{Error, Result};
use super::names::{clip, unknown};

/// A type whose text is a name and settings. A part adds its settings to those of the whole.
pub(super) trait Worded: Sized {
    fn write(&self, text: &mut Writer);
    fn read(name: &str, settings: &mut Settings<'_>) -> Result<Self>;
}

#[derive(Default)]
pub(super) struct Writer(Vec<String>);

impl Writer {
    pub fn word(&mut self, word: impl fmt::Display) {
        self.0.push(word.to_string());
    }

    pub fn setting(&mut self, key: &str, value: impl fmt::Display) {
        self.word(format_args!("{key}={value}"));
    }

    /// A default is left out, so that a new setting changes no existing text.
    pub fn changed<T: fmt::Display + PartialEq>(&mut self, key: &str, value: T, default: T) {
        if value != default {
            self.setting(key, value);
        }
    }
}

pub(super) struct Settings<'a> {
    unread: Vec<(&'a str, &'a str)>,
    known: Vec<&'static str>,
}

impl Settings<'_> {
    pub fn optional<T: FromStr<Err: fmt::Display>>(
        &mut self,
        key: &'static str,
    ) -> Result<Option<T>> {
        self.known.push(key);
        let found: Vec<_> = self.unread.extract_if(.., |(other, _)| *other == key).collect();
        match found[..] {
            [] => Ok(None),
            [(_, value)] => value.parse().map(Some).map_err(|why| {
                Error::InvalidText(format!("{key} cannot be {:?}: {why}", clip(value)))
            }),
            _ => Err(Error::InvalidText(format!("{key} is set twice"))),
        }
    }

    pub fn required<T: FromStr<Err: fmt::Display>>(&mut self, key: &'static str) -> Result<T> {
        self.optional(key)?.ok_or_else(|| Error::InvalidText(format!("{key}= is missing")))
    }

    /// Overwrites a default, if the text has the setting.
    pub fn update<T: FromStr<Err: fmt::Display>>(
        &mut self,
        key: &'static str,
        field: &mut T,
    ) -> Result<()> {
        self.optional(key).map(|value| value.into_iter().for_each(|value| *field = value))
    }
}

/// The error for text that is not in the `form` of `what`.
pub(super) fn malformed(text: &str, what: &str, form: &str) -> Error {
    Error::InvalidText(format!("{:?} is not {what}; write {form}", clip(text)))
}

/// A custom format's name may hold `=` too, but only after a colon.
fn as_setting(word: &str) -> Option<(&str, &str)> {
    word.split_once('=').filter(|(key, _)| !key.contains(':'))
}

pub(super) fn print(value: &impl Worded, f: &mut fmt::Formatter<'_>) -> fmt::Result {
    let mut text = Writer::default();
    value.write(&mut text);
    f.pad(&text.0.join(" "))
}

pub(super) fn parse<T: Worded>(text: &str) -> Result<T> {
    let words: Vec<_> = text.split_whitespace().collect();
    let first = words.iter().position(|word| as_setting(word).is_some());
    let (name, rest) = words.split_at(first.unwrap_or(words.len()));
    let setting = |word| as_setting(word).ok_or_else(|| malformed(word, "a setting", "KEY=VALUE"));
    let unread = rest.iter().copied().map(setting).collect::<Result<_>>()?;
    let mut settings = Settings { unread, known: Vec::new() };
    let value = T::read(&name.join(" "), &mut settings)?;
    match settings.unread.first() {
        Some((key, _)) => Err(unknown("setting", key, settings.known)),
        None => Ok(value),
    }
}
