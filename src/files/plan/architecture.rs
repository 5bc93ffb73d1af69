//! The architectures that can be quantized, and what their names alone do not say.

use serde_json::Value;

use super::linear;
use super::options::Options;
use crate::files::checkpoint::Checkpoint;
use crate::files::error::{Error, Result};
use crate::files::message::{Message, Setting, message};
use crate::files::tensor::Tensor;

/// A line for each `model_type`, with the fields of [`Architecture`] in their order.
/// In its lists of names, `#` stands for any number.
const TABLE: &str = include_str!("architectures.tsv");

/// Models that keep their matrices transposed, in Conv1D layers.
const CONV1D: &[&str] = &["gpt2", "openai-gpt", "imagegpt", "decision_transformer", "clvp"];

/// Words that mark a tower or its projector in any architecture.
const TOWER_WORDS: &[&str] =
    &["vision", "visual", "audio", "tower", "projector", "connector", "merger"];

/// Parts that stay dense in any architecture. transformers does not load a draft model (`mtp`), so
/// nothing proves it. The others are thin gates, which vLLM's kernels often take only dense.
const DENSE_PARTS: &[&str] =
    &["mtp", "in_proj_a", "in_proj_b", "in_proj_ba", "x_proj", "dt_proj", "indexer"];

/// What came of running a tiny quantized model in transformers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Proof {
    All,
    /// It runs with 8-bit weights, but the model's own code fails on packed ones.
    Unpacked,
    /// It loads, but is not the model that was written.
    Wrong,
    /// It was not tried, or it stopped with an error.
    None,
}

/// The last two axes of stacked experts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stacking {
    /// As in a linear layer. transformers stacks separate matrices as it loads them.
    OutIn,
    /// Transposed. transformers needs separate matrices in a quantized model, and stacks otherwise.
    InOut,
}

/// A model's line of the table. One that has no line has only the rules for names.
#[derive(Clone, Copy, Debug)]
pub struct Architecture {
    pub proof: Proof,
    /// Whether vLLM has a class of its own for it.
    pub in_vllm: bool,
    /// What a model with a head puts before the names of its base model.
    pub prefix: &'static str,
    /// How its stacked experts lie, if loaders also take a matrix for each.
    pub stacking: Option<Stacking>,
    /// The linear layers of every task's head. A tied one is in no file.
    heads: &'static str,
    towers: &'static str,
    /// The endings of layers that hold a matrix but are not linear.
    not_linear: &'static str,
    /// How transformers renames layers, as `old=new`.
    renamed: &'static str,
    has_own_head: bool,
}

impl Architecture {
    pub fn of(config: Option<&Value>) -> Self {
        let config = config.unwrap_or(&Value::Null);
        let mut lines = TABLE.lines().filter(|line| !line.starts_with('#'));
        let line = lines.find(|line| line.split('\t').next() == config["model_type"].as_str());
        let mut fields = line.unwrap_or_default().split('\t').skip(1);
        let mut next = || fields.next().unwrap_or_default();
        Self {
            proof: match next() {
                "all" => Proof::All,
                "unpacked" => Proof::Unpacked,
                "wrong" => Proof::Wrong,
                _ => Proof::None,
            },
            in_vllm: !next().is_empty(),
            prefix: next(),
            stacking: match next() {
                "out-in" => Some(Stacking::OutIn),
                "in-out" => Some(Stacking::InOut),
                _ => None,
            },
            heads: next(),
            towers: next(),
            not_linear: next(),
            renamed: next(),
            has_own_head: config["tie_word_embeddings"] == false,
        }
    }

    /// The architecture of a model that `options` allow to be quantized.
    pub fn required(input: &Checkpoint, options: &Options) -> Result<Self> {
        let found = Self::of(input.config());
        let why: Message = match input.config().map(|config| config["model_type"].as_str()) {
            Some(Some(kind)) if CONV1D.contains(&kind) => format!(
                "{kind} stores its weights transposed, in Conv1D layers, and no loader takes \
                 those quantized; cast it"
            )
            .into(),
            Some(Some(kind)) if found.proof == Proof::Wrong => {
                format!("a quantized {kind} is known to load wrongly; cast it").into()
            }
            Some(Some(_)) if found.is_proven() || options.any_architecture => return Ok(found),
            Some(Some(kind)) => message![
                format!("no loader is known to take the architecture {kind} quantized; "),
                "try it unproven with ",
                Setting::AnyArchitecture,
                ", cast it"
            ],
            Some(None) => "its config.json has no model_type; cast it".into(),
            None => "it has no config.json; cast it".into(),
        };
        let start = format!("cannot quantize {}: ", input.path.display());
        Err(Error::refused(message![start, why, ", or use ", Setting::FakeQuant]))
    }

    pub fn is_proven(&self) -> bool {
        matches!(self.proof, Proof::All | Proof::Unpacked)
    }

    pub fn heads(&self) -> impl Iterator<Item = &'static str> {
        self.heads.split_whitespace()
    }

    /// The names of its towers and projectors, in files and in transformers.
    pub fn towers(&self) -> impl Iterator<Item = &'static str> {
        self.towers.split_whitespace()
    }

    /// The name of the vision or audio tower, or of the projector, that holds the tensor.
    pub fn tower<'t>(&self, tensor: &'t Tensor) -> Option<&'t str> {
        tensor.name().split('.').take_while(|part| !is_number(part)).find(|&part| {
            self.towers().any(|tower| tower == part)
                || part.split('_').any(|word| TOWER_WORDS.contains(&word))
        })
    }

    /// Whether a loader takes this tensor quantized, if it is in no tower.
    pub fn is_loadable(&self, tensor: &Tensor) -> bool {
        let Some(layer) = linear::layer(tensor) else { return false };
        if layer == linear::HEAD {
            return self.has_own_head;
        }
        let ends_in =
            |end| layer.strip_suffix(end).is_some_and(|s| s.is_empty() || s.ends_with('.'));
        linear::is_linear(tensor)
            && !layer.split('.').any(|part| DENSE_PARTS.contains(&part))
            && !self.not_linear.split_whitespace().any(ends_in)
            && !self.heads().any(|head| head == layer)
    }

    /// What transformers calls a layer of the file, if it renames it.
    pub fn renamed(&self, layer: &str) -> Option<String> {
        let parts: Vec<_> = layer.split('.').collect();
        let apply = |rule: &str| {
            let (old, new) = rule.split_once('=')?;
            let len = old.split('.').count();
            let fits = |(old, &part)| old == part || (old == "#" && is_number(part));
            let at = parts.windows(len).position(|run| old.split('.').zip(run).all(fits))?;
            let mut numbers = parts[at..at + len].iter().copied().filter(|part| is_number(part));
            let new =
                new.split('.').map(|p| if p == "#" { numbers.next().unwrap_or(p) } else { p });
            let new: Vec<_> = new.collect();
            Some((len, [&parts[..at], &new, &parts[at + len..]].concat().join(".")))
        };
        // The longest rule is the most specific.
        self.renamed.split_whitespace().filter_map(apply).max().map(|(_, name)| name)
    }
}

fn is_number(part: &str) -> bool {
    !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit())
}
