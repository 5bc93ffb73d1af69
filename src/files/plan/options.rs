//! What a user asks of a conversion.

use std::str::FromStr;

use globset::{GlobBuilder, GlobSet};

use crate::files::error::{Error, Result};
use crate::files::message::{Message, Setting, message};
use crate::files::verdict::Loader;
use crate::spec::Target;

/// What to convert, and to what.
///
/// ```
/// use narrowcast::files::Options;
///
/// let mut options = Options::to("nvfp4".parse()?);
/// options.patterns.exclude.push("*.down_proj.*".to_owned());
/// # Ok::<(), narrowcast::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Options {
    /// The format or scheme. Under a cast with no overflow policy, a value out of range is an
    /// error. Scales always come from the values, and each named tensor gets its own random bits.
    pub target: Target,
    /// Whether to round to the target, but write each tensor in its own format.
    pub fake_quant: bool,
    /// Whether to allow a cast that ruins a model: see [`Damage`](crate::files::Damage).
    pub unscaled: bool,
    /// Which tensors to convert. By default a cast takes floats, and a scheme takes the weights of
    /// linear layers, apart from those that are [kept](crate::files::Step::kept) in float32.
    pub patterns: Patterns,
    /// Whether to replace an existing file, an empty folder or a folder that we wrote.
    pub force: bool,
    /// The one loader to write a model folder for. By default, some loader must run the folder,
    /// and none may compute garbage from it.
    pub loader: Option<Loader>,
}

impl Options {
    /// Converts the default selection to `target`.
    pub fn to(target: Target) -> Self {
        Self {
            target,
            fake_quant: false,
            unscaled: false,
            patterns: Patterns::default(),
            force: false,
            loader: None,
        }
    }
}

impl FromStr for Loader {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        let found = Self::ALL.into_iter().find(|loader| loader.name().eq_ignore_ascii_case(name));
        let known = Self::ALL.map(Self::name).join(" or ");
        found.ok_or_else(|| Error::usage(format!("{name} is not a known loader; choose {known}")))
    }
}

/// Names of tensors, or globs over them in which `*` matches dots too. Each must match a tensor.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Patterns {
    /// If there are any, these replace the default selection.
    pub include: Vec<String>,
    /// These are never selected.
    pub exclude: Vec<String>,
}

/// What the patterns say of a tensor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pick {
    No,
    /// Nothing is included, so the default applies.
    Default,
    Matched,
    Named,
}

impl Patterns {
    /// A pick for each name. Fails if none is left.
    pub(crate) fn pick<'a>(
        &self,
        names: impl Iterator<Item = &'a str> + Clone,
    ) -> Result<Vec<Pick>> {
        let included = matches(Setting::Include, &self.include, names.clone())?;
        let excluded = matches(Setting::Exclude, &self.exclude, names)?;
        let pick = |(included, excluded)| match excluded {
            Pick::No if self.include.is_empty() => Pick::Default,
            Pick::No => included,
            _ => Pick::No,
        };
        let picks: Vec<_> = included.into_iter().zip(excluded).map(pick).collect();
        let why = match picks.iter().all(|&pick| pick == Pick::No) {
            false => return Ok(picks),
            true if picks.is_empty() => "the input holds none".into(),
            true => message![Setting::Exclude, " leaves none"],
        };
        Err(Error::NothingSelected { why })
    }

    /// The items whose names are not left out, where the default is all, each with its pick.
    pub(crate) fn filter<T>(
        &self,
        items: Vec<T>,
        name: impl Fn(&T) -> &str,
    ) -> Result<Vec<(T, Pick)>> {
        let picks = self.pick(items.iter().map(&name))?;
        Ok(items.into_iter().zip(picks).filter(|(_, pick)| *pick != Pick::No).collect())
    }
}

fn matches<'a>(
    option: Setting,
    patterns: &[String],
    names: impl Iterator<Item = &'a str> + Clone,
) -> Result<Vec<Pick>> {
    let invalid = |error: globset::Error| Error::usage(message![option, format!(": {error}")]);
    let exact: std::collections::HashSet<_> =
        if patterns.is_empty() { Default::default() } else { names.clone().collect() };
    // A tensor's own name means that tensor, even if it looks like a glob.
    let (named, globs): (Vec<_>, Vec<_>) =
        patterns.iter().map(String::as_str).partition(|p| exact.contains(p));
    let compiled = globs.iter().map(|glob| GlobBuilder::new(glob).backslash_escape(true).build());
    let set =
        GlobSet::new(compiled.collect::<Result<Vec<_>, _>>().map_err(invalid)?).map_err(invalid)?;
    let mut used = vec![false; globs.len()];
    let pick = |name: &str| {
        let found = set.matches(name);
        found.iter().for_each(|&glob| used[glob] = true);
        match found.is_empty() {
            _ if named.contains(&name) => Pick::Named,
            true => Pick::No,
            false => Pick::Matched,
        }
    };
    let picks = names.clone().map(pick).collect();
    let Some(unused) = used.iter().position(|used| !used) else { return Ok(picks) };
    let example =
        { names }.next().map(|name| format!("; a pattern must match a whole name, such as {name}"));
    let example = example.unwrap_or_default();
    Err(Error::refused(message![option.with(globs[unused]), " matches no tensor", example]))
}
