//! What a user asks of a conversion.

use globset::{GlobBuilder, GlobSet};

use super::Loader;
use crate::files::error::{Error, Result};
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
    /// linear layers, apart from those that are [kept](super::Step::kept) in float32.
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
pub(in crate::files) enum Pick {
    No,
    /// Nothing is included, so the default applies.
    Default,
    Matched,
    Named,
}

impl Patterns {
    /// A pick for each name. Fails if none is left.
    pub(in crate::files) fn pick<'a>(
        &self,
        names: impl Iterator<Item = &'a str> + Clone,
    ) -> Result<Vec<Pick>> {
        let included = matches("--include", &self.include, names.clone())?;
        let excluded = matches("--exclude", &self.exclude, names)?;
        let pick = |(included, excluded)| match excluded {
            Pick::No if self.include.is_empty() => Pick::Default,
            Pick::No => included,
            _ => Pick::No,
        };
        let picks: Vec<_> = included.into_iter().zip(excluded).map(pick).collect();
        let why = match picks.iter().all(|&pick| pick == Pick::No) {
            false => return Ok(picks),
            true if picks.is_empty() => "the input holds none",
            true => "--exclude leaves none",
        };
        Err(Error::Refused(format!("no tensor is selected: {why}")))
    }

    /// The items whose names are not left out, where the default is all, each with its pick.
    pub(in crate::files) fn filter<T>(
        &self,
        items: Vec<T>,
        name: impl Fn(&T) -> &str,
    ) -> Result<Vec<(T, Pick)>> {
        let picks = self.pick(items.iter().map(&name))?;
        Ok(items.into_iter().zip(picks).filter(|(_, pick)| *pick != Pick::No).collect())
    }
}

fn matches<'a>(
    option: &str,
    patterns: &[String],
    names: impl Iterator<Item = &'a str> + Clone,
) -> Result<Vec<Pick>> {
    let invalid = |error: globset::Error| Error::Usage(format!("{option}: {error}"));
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
    Err(Error::Refused(format!(
        "{option} {} matches no tensor{}",
        globs[unused],
        example.unwrap_or_default()
    )))
}
