//! Which layers ComfyUI takes quantized, as its source has it.
//!
//! Only its own linear layers look for a marker. Any other layer takes codes for its weights.

use std::collections::HashSet;

use crate::files::checkpoint::Checkpoint;
use crate::files::error::{Error, Result};
use crate::files::layouts::comfy;
use crate::files::message::{Message, Setting, message};
use crate::files::plan::options::Options;
use crate::files::plan::step::{Action, Adjustment, Step};
use crate::files::plan::{config, linear};
use crate::files::tensor::Tensor;
use crate::files::verdict::{Loader, Outcome, Verdict};
use crate::spec::{Cast, Scheme};

/// A tensor that each family of diffusion models has, and the lists that hold its blocks.
/// The layers around the blocks stay dense, since ComfyUI finds a model's sizes from their shapes.
const FAMILIES: &[(&str, &[&str])] = &[
    // Flux, Chroma and HunyuanVideo.
    ("double_blocks.0.img_attn.proj.weight", &["double_blocks", "single_blocks"]),
    // Stable Diffusion 1, 2 and XL.
    ("output_blocks.0.0.in_layers.0.weight", &["input_blocks", "middle_block", "output_blocks"]),
    // Stable Diffusion 3.
    ("joint_blocks.0.context_block.attn.qkv.weight", &["joint_blocks"]),
    // Wan.
    ("head.modulation", &["blocks"]),
    // Qwen-Image.
    ("transformer_blocks.0.img_mod.1.weight", &["transformer_blocks"]),
    // LTX-Video.
    ("patchify_proj.weight", &["transformer_blocks"]),
    // Lumina 2 and Z-Image.
    ("noise_refiner.0.attention.k_norm.weight", &["layers", "noise_refiner", "context_refiner"]),
];

/// Where the diffusion model lies: in a whole checkpoint, or alone.
const PREFIXES: [&str; 2] = ["model.diffusion_model.", ""];

/// Tensors that give away diffusers' names for a model. ComfyUI renames those, but not their scales.
const DIFFUSERS: &[&str] = &[
    "time_embedding.linear_1.weight",
    "pos_embed.proj.weight",
    "single_transformer_blocks.0.attn.to_q.weight",
    "noise_refiner.0.attention.norm_k.weight",
];

/// ComfyUI takes the text's width from this layer's columns, which packing would halve.
const TEXT_WIDTH: &str = "transformer_blocks.0.attn2.to_k.weight";

/// The diffusion model in a file.
#[derive(Clone, Copy)]
struct Family {
    prefix: &'static str,
    lists: &'static [&'static str],
}

impl Family {
    fn of(input: &Checkpoint) -> Option<Self> {
        let names: HashSet<_> = input.tensors.iter().map(Tensor::name).collect();
        // A ControlNet has its model's blocks, and another loader.
        if names.iter().any(|name| name.starts_with("controlnet_")) {
            return None;
        }
        PREFIXES.into_iter().find_map(|prefix| {
            let has = |sign: &str| names.contains(&*format!("{prefix}{sign}"));
            FAMILIES.iter().find(|(sign, _)| has(sign)).map(|&(_, lists)| Self { prefix, lists })
        })
    }

    fn has_in_a_block(self, tensor: &Tensor) -> bool {
        let list = tensor.name().strip_prefix(self.prefix).and_then(|name| name.split('.').next());
        list.is_some_and(|list| self.lists.contains(&list))
    }
}

/// Why ComfyUI needs the tensor dense, if it does.
fn needs_dense(tensor: &Tensor, scheme: Scheme, family: Option<Family>) -> Option<&'static str> {
    let is_packed = scheme.has_tensor_scale();
    if linear::layer(tensor).is_none() || !linear::is_linear(tensor) {
        Some("it is no linear layer's own weight")
    } else if family.is_some_and(|family| !family.has_in_a_block(tensor)) {
        Some("it is outside the diffusion model's blocks")
    } else if is_packed && !comfy::needs_no_padding(tensor.axes()) {
        Some("its sides are not multiples of 16, or its rows are too long")
    } else if is_packed && tensor.name().ends_with(TEXT_WIDTH) {
        Some("it takes the text's width from the stored shape")
    } else {
        None
    }
}

/// Gives the quantized steps ComfyUI's layout, and leaves dense what it would misread.
pub fn adapt(input: &Checkpoint, steps: &mut [Step<'_>], options: &Options) -> Result<()> {
    let (shown, include) = (input.path.display(), &options.patterns.include);
    let quantizes = |steps: &[Step<'_>]| steps.iter().any(|step| step.scheme().is_some());
    if !quantizes(steps) {
        return Ok(());
    }
    let (family, dense) = (Family::of(input), config::dense_format(input));
    if let Some(sign) = input.tensors.iter().map(Tensor::name).find(|n| DIFFUSERS.contains(n)) {
        return Err(Error::refused(format!(
            "{shown} has diffusers' names, such as {sign}, and ComfyUI drops the scales when it \
             renames them; quantize the model's single-file release"
        )));
    } else if family.is_none() && include.is_empty() {
        return Err(Error::refused(message![
            format!(
                "{shown} is no diffusion model whose layers in ComfyUI we know; choose the \
                 linear layers to quantize with "
            ),
            Setting::Include
        ]));
    }
    for step in steps.iter_mut().filter(|step| step.scheme().is_some()) {
        let tensor = step.tensor;
        let unquantized =
            if tensor.is_quantized() { Action::Cast(Cast::to(dense)) } else { Action::Copy };
        let Action::Quantize(scheme) = step.action else {
            *step = Step::new(tensor, unquantized);
            continue;
        };
        let Some(arrays) = comfy::arrays(tensor, scheme) else {
            return Err(Error::refused(format!(
                "a file for ComfyUI is written in fp8-tensor or nvfp4, and not in {}",
                scheme.name()
            )));
        };
        match needs_dense(tensor, scheme, family) {
            None => (step.arrays, step.adjustment) = (arrays, Some(Adjustment::ComfyUi)),
            Some(why) if include.iter().any(|name| name == tensor.name()) => {
                let name = tensor.name();
                return Err(Error::refused(format!("ComfyUI needs {name} dense, as {why}")));
            }
            Some(_) => *step = Step::new(tensor, unquantized),
        }
    }
    let why = "ComfyUI needs each of the selected tensors dense".into();
    if quantizes(steps) { Ok(()) } else { Err(Error::NothingSelected { why }) }
}

/// What ComfyUI does with the quantized file that [`adapt`] planned.
pub fn verdict(input: &Checkpoint) -> Verdict {
    let caveat = "but only if it looks for markers on each included layer, which is unproven";
    let why = Family::of(input).is_none().then_some(caveat);
    Verdict { loader: Loader::ComfyUi, outcome: Outcome::Runs, why, cure: None, tensor: None }
}
