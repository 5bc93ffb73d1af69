//! The `quantization_config` of a quantized model, as compressed-tensors reads it.

use serde_json::{Value, json};

use super::{Step, linear};
use crate::files::Tensor;
use crate::files::error::{Error, Result};
use crate::files::layouts::ours::stores_like;
use crate::spec::{Block, Format, Scheme};

const BASE_PREFIXES: [&str; 3] = ["model.", "transformer.", "gpt_neox."];
const HEAD: &str = "lm_head";

/// A way of storing weights that a config can describe.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Storage {
    Fp8Tensor,
    Fp8Row,
    Fp8Group,
    Fp8Block,
    Mxfp8,
    Mxfp4,
    Nvfp4,
}

use Storage::{Fp8Block, Fp8Group, Fp8Row, Fp8Tensor, Mxfp4, Mxfp8, Nvfp4};

impl Storage {
    pub const ALL: [Self; 7] = [Fp8Tensor, Fp8Row, Fp8Group, Fp8Block, Mxfp8, Mxfp4, Nvfp4];

    pub fn of(scheme: Scheme) -> Option<Self> {
        if (scheme.element, scheme.scale.format()) != (Format::FLOAT8_E4M3FN, Format::FLOAT32) {
            return [Mxfp8, Mxfp4, Nvfp4].into_iter().find(|s| stores_like(scheme, s.scheme()));
        }
        match scheme.block {
            Block::TENSOR => Some(Fp8Tensor),
            Block::ROW => Some(Fp8Row),
            Block { rows: 1, .. } => Some(Fp8Group),
            Block { rows, columns } => (rows.max(columns) != Block::ALL).then_some(Fp8Block),
        }
    }

    /// The storage of `scheme`, which a model folder must have.
    pub fn required(scheme: Scheme) -> Result<Self> {
        Self::of(scheme).ok_or_else(|| {
            let known = Self::ALL.map(|storage| storage.scheme().to_string()).join(", ");
            Error::Refused(format!(
                "no loader takes a model folder in {scheme}; choose one of {known}, or use \
                 --fake-quant"
            ))
        })
    }

    /// Its usual scheme.
    pub fn scheme(self) -> Scheme {
        match self {
            Fp8Tensor => Scheme::FP8_TENSOR,
            Fp8Row => Scheme::FP8_ROW,
            Fp8Group => Scheme::FP8_GROUP,
            Fp8Block => Scheme::FP8_BLOCK,
            Mxfp8 => Scheme::MXFP8,
            Mxfp4 => Scheme::MXFP4,
            Nvfp4 => Scheme::NVFP4,
        }
    }

    /// compressed-tensors' name for it, and its description of weights in such blocks.
    fn describe(self, Block { rows, columns }: Block) -> (&'static str, Value) {
        let grouped = |strategy, dtype| json!({ "strategy": strategy, "group_size": columns, "scale_dtype": dtype });
        let float = "float-quantized";
        match self {
            Fp8Tensor => (float, json!({ "strategy": "tensor" })),
            Fp8Row => (float, json!({ "strategy": "channel" })),
            Fp8Group => (float, json!({ "strategy": "group", "group_size": columns })),
            Fp8Block => (float, json!({ "strategy": "block", "block_structure": [rows, columns] })),
            Mxfp8 => ("mxfp8-quantized", grouped("group", "torch.uint8")),
            Mxfp4 => ("mxfp4-pack-quantized", grouped("group", "torch.uint8")),
            Nvfp4 => ("nvfp4-pack-quantized", grouped("tensor_group", "torch.float8_e4m3fn")),
        }
    }
}

/// Whether the tensor's rows end in part of one of the scheme's blocks.
pub fn is_ragged(tensor: &Tensor, scheme: Scheme) -> bool {
    let group = scheme.block.columns;
    group != Block::ALL && !tensor.shape().columns.is_multiple_of(group)
}

fn floats(mut arguments: Value, bits: u32, dynamic: bool) -> Value {
    arguments["type"] = "float".into();
    arguments["num_bits"] = bits.into();
    arguments["symmetric"] = true.into();
    arguments["dynamic"] = dynamic.into();
    arguments
}

/// The config for what `steps` write.
pub fn config(scheme: Scheme, steps: &[Step<'_>]) -> Result<Value> {
    let quantized = steps.iter().filter(|step| step.scheme().is_some());
    let group = group(scheme, &quantized.map(|step| step.tensor).collect::<Vec<_>>())?;
    Ok(json!({
        "quant_method": "compressed-tensors",
        "format": group["format"],
        "quantization_status": "compressed",
        "config_groups": { "group_0": group },
        "ignore": ignored(steps),
        "kv_cache_scheme": null,
    }))
}

/// The config group of `tensors`, which are stored in `scheme`.
fn group(scheme: Scheme, tensors: &[&Tensor]) -> Result<Value> {
    let storage = Storage::required(scheme)?;
    let (format, weights) = storage.describe(scheme.block);
    // Static activation scales would need calibration data, and fp4 activations cost accuracy.
    let activations = match storage {
        Fp8Tensor | Fp8Row => Some(json!({ "strategy": "token" })),
        Fp8Block if !tensors.iter().any(|tensor| is_ragged(tensor, scheme)) => {
            Some(json!({ "strategy": "group", "group_size": scheme.block.columns }))
        }
        _ => None,
    };
    // vLLM's head is no `Linear`, so it is quantized only if it is named.
    let head =
        tensors.iter().find_map(|&tensor| linear::layer(tensor).filter(|&name| name == HEAD));
    Ok(json!({
        "targets": std::iter::once("Linear").chain(head).collect::<Vec<_>>(),
        "format": format,
        "weights": floats(weights, scheme.element.bits(), false),
        "input_activations": activations.map(|activations| floats(activations, 8, true)),
        "output_activations": null,
    }))
}

/// The layers that stay dense.
fn ignored(steps: &[Step<'_>]) -> Vec<String> {
    let dense = steps.iter().filter(|step| step.scheme().is_none()).map(|step| step.tensor);
    let matrices = dense.filter(|tensor| tensor.axes().len() == 2);
    let mut ignore: Vec<_> = matrices.filter_map(linear::layer).map(str::to_owned).collect();
    // Loaders put a prefix before the names of a checkpoint that was saved without its head.
    let is_prefixed = |name: &str| BASE_PREFIXES.iter().any(|prefix| name.starts_with(prefix));
    if !steps.iter().any(|step| is_prefixed(step.tensor.name())) {
        let pattern = |name: &String| format!(r"re:.*\.{}$", name.replace('.', r"\."));
        ignore.extend(ignore.iter().map(pattern).collect::<Vec<_>>());
    }
    // A tied head is in no file, and would be loaded as quantized zeros.
    let layers = || steps.iter().filter_map(|step| linear::layer(step.tensor));
    let neox_head = layers().any(|layer| layer.ends_with("embed_in")).then_some("embed_out");
    let tied = [HEAD].into_iter().chain(neox_head).filter(|&head| layers().all(|l| l != head));
    ignore.extend(tied.map(str::to_owned));
    ignore
}
