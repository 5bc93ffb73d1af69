//! The float32 tensors that a conversion keeps as they are, since a model needs their precision.

use serde_json::Value;

use crate::files::checkpoint::Checkpoint;
use crate::files::json;
use crate::files::tensor::Tensor;
use crate::spec::{Format, Target};

/// Each line has a model, whether it pins its names under bfloat16 too, and the names.
const TABLE: &str = include_str!("pinned.tsv");
/// These endings mean the same in every model, so they need no config.
const ROUTER_BIASES: &[&str] = &["e_score_correction_bias", "expert_bias"];
const ROTARY_TABLES: &[&str] =
    &["inv_freq", "freqs", "freqs_cis", "freqs_cos", "freqs_sin", "cos_cached", "sin_cached"];

pub struct Pinned {
    mostly_narrow: bool,
    /// A tensor is pinned if its name contains one of these, as in transformers.
    names: Vec<&'static str>,
}

impl Pinned {
    /// What to keep of `input`, unless `target` holds every float32.
    pub fn new(input: &Checkpoint, target: Target) -> Option<Self> {
        let format = match target {
            Target::Cast(cast) => Some(cast.format.part()),
            Target::Scheme(_) => None,
        };
        if format.is_some_and(is_wide) {
            return None;
        }
        let floats = input.tensors.iter().filter(|tensor| tensor.holds_floats());
        let lead = |t: &Tensor| i128::from(t.elements()) * if is_stored_wide(t) { -1 } else { 1 };
        let mostly_narrow = floats.map(lead).sum::<i128>() > 0;

        // A lone file is often a model's weights, with their config beside them.
        let config = match &input.folder {
            Some(folder) => folder.config.clone(),
            None => json::config_beside(&input.path),
        };
        let models = config.as_ref().map(models).unwrap_or_default();
        let of_line = |line: &'static str| {
            let (model, rest) = line.split_once('\t')?;
            let (when, names) = rest.split_once('\t')?;
            let applies = when == "always" || format != Some(Format::BFLOAT16);
            (applies && models.contains(&model)).then(|| names.split(' '))
        };
        Some(Self { mostly_narrow, names: TABLE.lines().filter_map(of_line).flatten().collect() })
    }

    /// Why `tensor` is kept, as a clause.
    pub fn why(&self, tensor: &Tensor) -> Option<&'static str> {
        let name = tensor.name();
        let ends_in = |endings: &[&str]| endings.iter().any(|ending| name.ends_with(ending));
        if !is_stored_wide(tensor) {
            None
        } else if ends_in(ROUTER_BIASES) {
            Some("a router's bias needs float32")
        } else if ends_in(ROTARY_TABLES) {
            Some("a rotary table needs float32")
        } else if self.names.iter().any(|pinned| name.contains(pinned)) {
            Some("the model's library keeps it in float32")
        } else {
            self.mostly_narrow.then_some("it is wider than most of the input, so on purpose")
        }
    }
}

fn is_wide(format: Format) -> bool {
    format == Format::FLOAT32 || format == Format::FLOAT64
}

fn is_stored_wide(tensor: &Tensor) -> bool {
    !tensor.is_quantized() && is_wide(tensor.format())
}

/// The names of a config's model and of the models inside it, in transformers or diffusers.
fn models(config: &Value) -> Vec<&str> {
    let own = ["model_type", "_class_name"].into_iter().filter_map(|key| config[key].as_str());
    let inner = config.as_object().into_iter().flat_map(|object| object.values());
    own.chain(inner.flat_map(models)).collect()
}
