//! What a user asks of a conversion.

use std::{fmt, path::PathBuf, str::FromStr};

use globset::{GlobBuilder, GlobSet};

use crate::files::error::{Error, Result};
use crate::files::message::{Message, Setting, message};
use crate::files::verdict::Loader;
use crate::spec::{Scheme, Target};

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
    /// Whether each block of NVFP4, rounded to nearest even, [searches](crate::Scheme::search) for
    /// its scale. This is the default, and it replaces the target's own setting.
    pub search: bool,
    /// A safetensors file with, under each weight's name, one float32 for each input channel. Each
    /// block of NVFP4 or int4 then takes the scale whose squared error, so weighted, is least.
    pub importance: Option<PathBuf>,
    /// Whether to allow a cast that ruins a model: see [`Damage`](crate::files::Damage).
    pub unscaled: bool,
    /// Whether to quantize an architecture that is not proven, or a tower that a pattern includes.
    /// See [`Plan::is_unproven`](crate::files::Plan::is_unproven).
    pub any_architecture: bool,
    /// Which tensors to convert. By default a cast takes floats, and a scheme takes the weights of
    /// linear layers, apart from those that are [kept](crate::files::Step::kept) in float32.
    pub patterns: Patterns,
    /// Other targets for some tensors, of which the last that takes a tensor wins. Each takes, of
    /// the tensors that it matches and of the layers fused with them, those that it would take as
    /// the main target. It must take some.
    pub overrides: Vec<Override>,
    /// Whether to replace an existing file, an empty folder or a folder that we wrote.
    pub force: bool,
    /// The one loader to write a model folder for. By default, some loader must run the folder,
    /// and none may compute garbage from it. [`Loader::ComfyUi`] asks for a file in its layout.
    pub loader: Option<Loader>,
}

impl Options {
    /// Converts the default selection to `target`.
    pub fn to(target: Target) -> Self {
        Self {
            target,
            fake_quant: false,
            search: true,
            importance: None,
            unscaled: false,
            any_architecture: false,
            patterns: Patterns::default(),
            overrides: Vec::new(),
            force: false,
            loader: None,
        }
    }

    /// The main target, and then each override's.
    pub(crate) fn targets(&self) -> impl Iterator<Item = Target> {
        std::iter::once(self.target).chain(self.overrides.iter().map(|other| other.target))
    }

    /// The targets that are schemes.
    pub(crate) fn schemes(&self) -> impl Iterator<Item = Scheme> {
        self.targets().filter_map(|target| match target {
            Target::Scheme(scheme) => Some(scheme),
            Target::Cast(_) => None,
        })
    }
}

impl FromStr for Loader {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        let all = [Self::Transformers, Self::Vllm, Self::ComfyUi];
        let found = all.into_iter().find(|loader| loader.name().eq_ignore_ascii_case(name));
        let known = all.map(Self::name).join(" or ");
        found.ok_or_else(|| Error::usage(format!("{name} is not a known loader; choose {known}")))
    }
}

/// Names of tensors, or globs over them in which `*` matches dots too. One that matches no tensor
/// must match a module, such as `model.layers.0`, and stands for the tensors in it.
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

/// The modules that hold a tensor: each start of its name that a dot or a slash follows.
fn modules(name: &str) -> impl Iterator<Item = &str> {
    // No model nests this deep, and a name may be as long as its file.
    const DEEPEST: usize = 64;
    name.match_indices(['.', '/']).take(DEEPEST).map(|(at, _)| &name[..at])
}

/// What `patterns` say of each name. Fails if one matches nothing.
pub(super) fn matches<'a>(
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
    let mut picks: Vec<_> = names.clone().map(pick).collect();
    let is_module: Vec<_> = used.iter().map(|used| !used).collect();
    for (name, pick) in names.clone().zip(&mut picks).filter(|_| is_module.contains(&true)) {
        for glob in modules(name).flat_map(|m| set.matches(m)).filter(|&glob| is_module[glob]) {
            // A layer's own name is as exact as that of its weight.
            let is_exact = name.strip_suffix(".weight") == Some(globs[glob]);
            *pick = if is_exact || *pick == Pick::Named { Pick::Named } else { Pick::Matched };
            used[glob] = true;
        }
    }
    let Some(unused) = used.iter().position(|used| !used) else { return Ok(picks) };
    let example = { names }
        .next()
        .map(|name| format!("; a pattern must match a whole name, such as {name}, or a module's"));
    let example = example.unwrap_or_default();
    Err(Error::refused(message![option.with(globs[unused]), " matches no tensor", example]))
}

/// Another target for the tensors that a pattern matches. It prints and parses as `PATTERN=TARGET`.
///
/// ```
/// use narrowcast::files::Options;
///
/// let mut options = Options::to("nvfp4".parse()?);
/// options.overrides.push("*.self_attn=fp8-row".parse()?);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
pub struct Override {
    /// A name or a glob, as in [`Patterns`].
    pub pattern: String,
    /// The format or scheme.
    pub target: Target,
}

impl FromStr for Override {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let Some((pattern, target)) = text.rsplit_once('=').filter(|(glob, _)| !glob.is_empty())
        else {
            return Err(Error::usage("write GLOB=TARGET, as in *.down_proj=fp8-row"));
        };
        let target = target.parse::<Target>().map_err(|error| Error::usage(error.to_string()))?;
        Ok(Self { pattern: pattern.to_owned(), target })
    }
}

impl fmt::Display for Override {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}={}", self.pattern, self.target)
    }
}
