//! A config's `ignore` list: the layers that stay dense, under each name that a loader gives them.
//!
//! The config's target is every `Linear`, so one that this list misses is loaded as garbage.

use std::collections::HashSet;

use super::architecture::Architecture;
use super::step::Step;
use super::{linear, stacks};

/// The prefixes of base models, for an architecture that does not name its own.
const BASE_PREFIXES: [&str; 3] = ["model", "transformer", "gpt_neox"];
/// What tied heads are called, likewise.
const TIED_HEADS: [&str; 8] = [
    linear::HEAD,
    "embed_out",
    "proj_out",
    "vocab_projector",
    "output_projection",
    "generator_lm_head",
    "lm_head.decoder",
    "cls.predictions.decoder",
];

/// The layers that `steps` leave dense, and those that a loader adds.
pub fn ignored(architecture: &Architecture, steps: &[Step<'_>]) -> Vec<String> {
    let (quantized, dense): (Vec<_>, Vec<_>) = steps.iter().partition(|s| s.scheme().is_some());
    let names = Names::new(architecture, steps);
    let open_towers: HashSet<_> =
        quantized.iter().filter_map(|step| architecture.tower(step.tensor)).collect();
    let mut ignore = Vec::new();
    for tensor in dense.iter().map(|step| step.tensor).filter(|tensor| tensor.axes().len() == 2) {
        let Some(layer) = linear::layer(tensor) else { continue };
        match architecture.tower(tensor).filter(|tower| !open_towers.contains(tower)) {
            // Loaders rename the layers inside towers in too many ways to list.
            Some(tower) => ignore.extend([inside(tower), layer.to_owned()]),
            None => ignore.extend(names.of(layer)),
        }
    }
    if open_towers.is_empty() {
        ignore.extend(architecture.towers().map(inside));
    }
    // vLLM would take dense stacks for quantized experts.
    if dense.iter().any(|step| stacks::is_stack(step.tensor))
        && !quantized.iter().any(|step| linear::is_expert(step.tensor))
    {
        ignore.push(inside("experts"));
    }
    // A tied head, or that of another task, is in no file.
    let guessed = if architecture.is_proven() { &TIED_HEADS[..1] } else { &TIED_HEADS };
    for head in guessed.iter().copied().chain(architecture.heads()) {
        if quantized.iter().all(|step| linear::layer(step.tensor) != Some(head)) {
            ignore.extend([head].into_iter().chain(names.in_base_model(head)).map(str::to_owned));
        }
    }
    let mut seen = HashSet::new();
    ignore.retain(|name| seen.insert(name.clone()));
    ignore
}

/// A pattern for the modules called `part`, and all that they hold.
fn inside(part: &str) -> String {
    format!(r"re:(.*\.)?{}(\..*)?$", escaped(part))
}

fn escaped(name: &str) -> String {
    let is_plain = |c: char| !c.is_ascii_punctuation() || c == '_';
    name.chars().flat_map(|c| (!is_plain(c)).then_some('\\').into_iter().chain([c])).collect()
}

/// The names that loaders give to a file's layers.
pub struct Names<'a> {
    architecture: &'a Architecture,
    /// What the file puts before its base model's names, unless it was saved without a head.
    prefix: Option<&'static str>,
}

impl<'a> Names<'a> {
    pub fn new(architecture: &'a Architecture, steps: &[Step<'_>]) -> Self {
        let is_used = |prefix: &&str| {
            steps.iter().any(|step| step.tensor.name().split('.').next() == Some(prefix))
        };
        let prefix = [architecture.prefix].into_iter().chain(BASE_PREFIXES).find(is_used);
        Self { architecture, prefix }
    }

    /// The layer's own name, then others. Some are patterns.
    pub fn of(&self, layer: &str) -> Vec<String> {
        let mut names = Vec::new();
        for name in [layer.to_owned()].into_iter().chain(self.architecture.renamed(layer)) {
            names.push(name.clone());
            names.extend(self.in_base_model(&name).map(str::to_owned));
            // A multimodal model's text class has no level for the language model.
            names.extend(name.strip_prefix("model.language_model.").map(|n| format!("model.{n}")));
            // Loaders put a prefix before the names of a file that was saved without its head.
            if self.prefix.is_none() {
                // transformers takes a pattern that spells this word for that of the routed experts.
                let name = escaped(&name).replace("_experts", "_expert[s]");
                names.push(format!(r"re:.*\.{name}$"));
            }
        }
        names
    }

    /// The name in a model that is loaded without its head.
    fn in_base_model<'n>(&self, name: &'n str) -> Option<&'n str> {
        name.strip_prefix(self.prefix.unwrap_or(self.architecture.prefix))?.strip_prefix('.')
    }
}
