//! What is said of an output and a loader.

use std::fmt;

use super::message::{Message, Setting, message};
use crate::spec::{Block, Scheme};

/// A program that runs models.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Loader {
    /// Hugging Face transformers, with compressed-tensors.
    Transformers,
    /// vLLM.
    Vllm,
    /// ComfyUI, which loads one file and no folder.
    ComfyUi,
}

impl Loader {
    /// Those that run model folders.
    pub(super) const ALL: [Self; 2] = [Self::Transformers, Self::Vllm];

    /// Its name in lower case, which [`parse`](str::parse) takes.
    pub fn name(self) -> &'static str {
        match self {
            Self::Transformers => "transformers",
            Self::Vllm => "vllm",
            Self::ComfyUi => "comfyui",
        }
    }
}

impl fmt::Display for Loader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Transformers => self.name(),
            Self::Vllm => "vLLM",
            Self::ComfyUi => "ComfyUI",
        })
    }
}

/// What a loader does with an output, from best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Outcome {
    /// It computes with the weights that were written.
    Runs,
    /// It stops with an error.
    Fails,
    /// It loads the output and computes wrong results.
    Garbage,
}

/// What one loader does with an output, and why. Its text may hold a tensor's name: see
/// [`printable`](crate::files::printable).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Verdict {
    /// The loader.
    pub loader: Loader,
    /// What it does.
    pub outcome: Outcome,
    /// The reason, as a clause. For a loader that runs the output, it is a caveat.
    pub why: Option<&'static str>,
    /// What would help, other than another scheme or loader.
    pub cure: Option<&'static str>,
    /// The first tensor that the reason applies to, unless it applies to all.
    pub tensor: Option<String>,
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let does = match self.outcome {
            Outcome::Runs => "will run it",
            Outcome::Fails => "will not run it",
            Outcome::Garbage => "would compute garbage from it",
        };
        write!(f, "{} {does}", self.loader)?;
        self.why.iter().try_for_each(|why| write!(f, ": {why}"))?;
        self.tensor.iter().try_for_each(|tensor| write!(f, " ({tensor})"))?;
        self.cure.iter().try_for_each(|cure| write!(f, "; {cure}"))
    }
}

/// Why a model folder is not written, and what would work.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Unloadable {
    /// The loaders that would not run it.
    pub verdicts: Vec<Verdict>,
    /// The blocks with which the target's own scheme would run, in every loader that was asked for.
    pub blocks: Vec<Block>,
    /// The schemes in which the same tensors would run, in every loader that was asked for.
    pub schemes: Vec<Scheme>,
    /// The values of [`Options::loader`](crate::files::Options::loader) that would work.
    pub loaders: Vec<Loader>,
}

impl Unloadable {
    pub(super) fn message(&self) -> Message {
        let reasons: String = self.verdicts.iter().map(|verdict| format!(". {verdict}")).collect();
        let blocks = self.blocks.iter().map(|block| Setting::Block.with(block));
        let schemes = self.schemes.iter().map(|scheme| Setting::Target.with(scheme));
        let loaders = self.loaders.iter().map(|loader| Setting::Loader.with(loader.name()));
        let joints = std::iter::once(". These would work: ").chain(std::iter::repeat(", "));
        let ways = joints
            .zip(blocks.chain(schemes).chain(loaders))
            .map(|(joint, way)| message![joint, way]);
        message!["the model is not written", reasons, Message::join(ways)]
    }
}

impl fmt::Display for Unloadable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.message().fmt(f)
    }
}
