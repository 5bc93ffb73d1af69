//! Looking up a name, and suggesting the nearest to a wrong one.

use super::error::{Error, Result};

/// The value of the choice that `name` names, ignoring case and `-` against `_`.
pub(crate) fn look_up<T: Copy>(
    what: &'static str,
    name: &str,
    choices: &[(impl AsRef<str>, T)],
) -> Result<T> {
    let wanted = fold(name);
    let is_wanted = |choice: &str| choice.len() == wanted.len() && fold(choice) == wanted;
    match choices.iter().find(|(choice, _)| is_wanted(choice.as_ref())) {
        Some((_, value)) => Ok(*value),
        None => Err(unknown(what, name, choices.iter().map(|(choice, _)| choice.as_ref()))),
    }
}

/// The error for a name that is none of `known`. It suggests the first of the most alike.
pub(super) fn unknown<'a>(
    what: &'static str,
    name: &str,
    known: impl IntoIterator<Item = &'a str>,
) -> Error {
    let wanted = fold(name);
    let likeness = |choice: &str| strsim::normalized_damerau_levenshtein(&fold(choice), &wanted);
    let nearest = known.into_iter().min_by(|a, b| likeness(b).total_cmp(&likeness(a)));
    Error::UnknownName { what, name: clip(name), nearest: nearest.unwrap_or("").to_owned() }
}

fn fold(name: &str) -> String {
    clip(name.trim()).to_ascii_lowercase().replace('-', "_")
}

/// No name is this long, and the distance to a longer text costs time for nothing.
pub(crate) fn clip(name: &str) -> String {
    name.chars().take(100).collect()
}

/// Gives a fieldless enum the list of its values, and a name for each to print and parse.
macro_rules! named_enum {
    ($type:ident, $what:literal, $($variant:ident = $name:literal),* $(,)?) => {
        impl $type {
            #[doc = concat!("Every ", $what, ".")]
            pub const ALL: &[Self] = &[$(Self::$variant),*];
        }

        impl std::fmt::Display for $type {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(match self { $(Self::$variant => $name),* })
            }
        }

        impl std::str::FromStr for $type {
            type Err = $crate::spec::Error;

            fn from_str(name: &str) -> $crate::spec::Result<Self> {
                $crate::spec::look_up($what, name, &[$(($name, Self::$variant)),*])
            }
        }
    };
}
pub(crate) use named_enum;
