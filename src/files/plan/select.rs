//! What happens to each tensor.

use super::architecture::Architecture;
use super::options::{Options, Pick};
use super::overrides::Claim;
use super::pinned::Pinned;
use super::step::{Action, LeftOut, Step};
use super::storage::{self, Storage};
use super::{config, linear, loaders, stacks};
use crate::files::array::Kind;
use crate::files::checkpoint::Checkpoint;
use crate::files::error::{Error, Result};
use crate::files::layouts::strays::is_activation_scale;
use crate::files::message::{Message, Setting, message};
use crate::files::tensor::Tensor;
use crate::spec::{Cast, Format, Operation, Target};

struct Selector<'a> {
    input: &'a Checkpoint,
    options: &'a Options,
    output: Kind,
    /// The model's architecture, if only what loaders take quantized is selected.
    loadable: Option<Architecture>,
    dense: Format,
}

/// A step for each tensor to write, and the tensors left out.
pub fn select<'a>(
    input: &'a Checkpoint,
    options: &Options,
    output: Kind,
    claims: Vec<Vec<Claim>>,
) -> Result<(Vec<Step<'a>>, Vec<LeftOut>)> {
    let mut loadable = None;
    if let (Some(scheme), false) = (options.schemes().next(), options.fake_quant) {
        if output.is_array() {
            let name = scheme.name();
            return Err(Error::refused(message![
                format!(
                    "an npy or raw file cannot hold the scales of {name}; write a \
                 .safetensors file, or use "
                ),
                Setting::FakeQuant
            ]));
        } else if output == Kind::Folder {
            options.schemes().try_for_each(|scheme| Storage::required(scheme).map(drop))?;
            loadable = Some(Architecture::required(input, options)?);
        }
    } else if options.schemes().next().is_some() && output == Kind::Folder {
        // Fake quantization selects what real quantization would, wherever that is possible.
        loadable = Architecture::required(input, options).ok();
    }
    let selector =
        Selector { input, options, output, loadable, dense: config::dense_format(input) };
    let dtype = config::model_format(input, options);
    let in_output = |target| match (target, output) {
        (Target::Scheme(scheme), Kind::Folder) => Target::Scheme(storage::for_model(scheme, dtype)),
        _ => target,
    };
    let targets: Vec<_> = options.targets().map(in_output).collect();
    let pinned = |&target: &Target| Pinned::new(input, target).filter(|_| !output.is_array());
    let pinned: Vec<_> = targets.iter().map(pinned).collect();
    let leave = |name: &str, why| LeftOut { name: name.to_owned(), why };
    let mut left: Vec<_> =
        input.markers.iter().map(|name| leave(name, "it marks the input's layout")).collect();
    let absent = input.folder.iter().flat_map(|folder| &folder.absent);
    left.extend(absent.map(|name| leave(name, "the index names it, but no shard holds it")));
    let (mut steps, mut selected) = (Vec::with_capacity(claims.len()), 0);
    let mut any_pinned = false;
    for (tensor, claims) in stacks::split(input, loadable.as_ref(), options, claims)? {
        if input.foreign && is_activation_scale(&tensor.data, true) {
            left.push(leave(tensor.name(), "it calibrates the activations of the input's layout"));
        } else if let Some(Claim { target, pick }) = selector.winner(tensor, &claims, &targets)? {
            let by_default = pick == Pick::Default && !input.kind.is_array();
            let kept = pinned[target].as_ref().filter(|_| by_default).and_then(|p| p.why(tensor));
            steps.push(match kept {
                Some(_) => Step { kept, ..Step::new(tensor, Action::Copy) },
                None => {
                    Step { target, ..Step::new(tensor, selector.convert(tensor, targets[target])?) }
                }
            });
            selected += usize::from(kept.is_none());
            any_pinned |= kept.is_some();
        } else if output.is_array() && !options.patterns.include.is_empty() {
            left.push(leave(tensor.name(), "the output holds one tensor"));
        } else {
            let kept = selector.why_dense(tensor).filter(|_| !claims.is_empty());
            steps.push(Step { kept, ..Step::new(tensor, selector.keep(tensor)?) });
        }
    }
    if output.is_array() && steps.len() > 1 {
        return Err(Error::refused(message![
            format!("an npy or raw file holds one tensor, and not {}; pick one with ", steps.len()),
            Setting::Include
        ]));
    }
    if selected == 0 {
        let why = match options.target {
            _ if any_pinned => {
                message![
                    "those that the target takes must stay float32, unless ",
                    Setting::Include,
                    " matches them"
                ]
            }
            Target::Scheme(_) if loadable.is_some() => {
                "in a folder, a scheme takes only the weights of linear layers".into()
            }
            Target::Scheme(_) => {
                message![
                    "a scheme takes the weights of linear layers, or the floats that ",
                    Setting::Include,
                    " matches"
                ]
            }
            Target::Cast(_) => {
                message![
                    "a cast takes floats, and other tensors only if ",
                    Setting::Include,
                    " names them exactly"
                ]
            }
        };
        return Err(Error::NothingSelected { why });
    }
    if output == Kind::Folder {
        loaders::adjust(&mut steps, options.loader);
    }
    Ok((steps, left))
}

impl Selector<'_> {
    /// The strongest claim whose target takes the tensor.
    fn winner(
        &self,
        tensor: &Tensor,
        claims: &[Claim],
        targets: &[Target],
    ) -> Result<Option<Claim>> {
        for &claim in claims.iter().rev() {
            if self.selects(tensor, claim.pick, targets[claim.target])? {
                return Ok(Some(claim));
            }
        }
        Ok(None)
    }

    fn selects(&self, tensor: &Tensor, pick: Pick, target: Target) -> Result<bool> {
        let pick = if self.input.kind.is_array() && pick != Pick::No { Pick::Named } else { pick };
        let (name, format) = (tensor.name(), tensor.format());
        let is_scale = !self.input.kind.is_array() && is_activation_scale(&tensor.data, false);
        let is_float = format.as_float().is_some() && !is_scale;
        let is_in_tower = self.loadable.is_some_and(|a| a.tower(tensor).is_some());
        let takes_towers = self.options.any_architecture && pick != Pick::Default;
        let is_linear = self.loadable.is_none_or(|a| is_float && a.is_loadable(tensor));
        let is_loadable = is_linear && (takes_towers || !is_in_tower);
        Ok(match (pick, target) {
            (Pick::No, _) => false,
            (Pick::Named, Target::Scheme(_))
                if is_linear && !is_loadable && !self.options.fake_quant =>
            {
                return Err(Error::refused(message![
                    format!("{name} is in a tower or a projector; quantize it unproven with "),
                    Setting::AnyArchitecture
                ]));
            }
            (Pick::Named, Target::Scheme(_)) if !is_loadable && !self.options.fake_quant => {
                return Err(Error::refused(message![
                    format!(
                        "not every loader takes {name} quantized, as it is no linear layer's own \
                 weight, or is a gate's, a router's or a draft projection's; leave it out, or use "
                    ),
                    Setting::FakeQuant
                ]));
            }
            (Pick::Named, _) => true,
            (_, Target::Cast(cast)) => {
                is_float || (format.is_complex() && cast.format.is_complex())
            }
            (Pick::Matched, Target::Scheme(_)) => is_float && is_loadable,
            (Pick::Default, Target::Scheme(_)) => {
                is_float && is_loadable && (linear::is_linear(tensor) || tensor.scaled.is_some())
            }
        })
    }

    /// Why weights that a user would expect to be quantized are not.
    fn why_dense(&self, tensor: &Tensor) -> Option<&'static str> {
        let architecture = self.loadable?;
        if stacks::is_stack(tensor) {
            return Some("these experts are loaded only as one dense stack");
        }
        let is_in_tower = architecture.tower(tensor).is_some() && architecture.is_loadable(tensor);
        is_in_tower.then_some("towers and projectors stay dense")
    }

    fn convert(&self, tensor: &Tensor, target: Target) -> Result<Action> {
        let (from, shape) = (tensor.format(), tensor.shape());
        let own = if tensor.scaled.is_some() { self.dense } else { from };
        let seed =
            |seed: u64| if self.input.kind.is_array() { seed } else { seed ^ hash(tensor.name()) };
        let target = match target {
            Target::Cast(cast) => Target::Cast(cast.seed(seed(cast.seed))),
            Target::Scheme(scheme) => Target::Scheme(scheme.seed(seed(scheme.seed))),
        };
        // Scales are applied in float32, to which wider numbers are cast first.
        let scaled = if from.is_complex() { from } else { Format::FLOAT32 };
        let (action, operation) = match (target, self.options.fake_quant) {
            (Target::Cast(cast), false) => (Action::Cast(cast), target.encode(from, shape)),
            (Target::Cast(cast), true) if cast.format.is_complex() != from.is_complex() => {
                let why = format!("cannot round {from} to {} and back", cast.format);
                return Err(Error::conversion(tensor.name(), crate::spec::Error::Unsupported(why)));
            }
            (Target::Cast(_), true) => (Action::Round(target, own), target.round_trip(from, shape)),
            (Target::Scheme(scheme), false) => {
                (Action::Quantize(scheme), target.encode(scaled, shape))
            }
            (Target::Scheme(scheme), true) => {
                (Action::Round(target, own), Operation::dequantize(scheme, own, shape))
            }
        };
        operation.check().map_err(|cause| Error::conversion(tensor.name(), cause))?;
        // An empty tensor has nothing to take a scale from.
        match action {
            Action::Quantize(_) if tensor.elements() == 0 => self.keep(tensor),
            _ => Ok(action),
        }
    }

    /// What happens to a tensor that is not selected.
    fn keep(&self, tensor: &Tensor) -> Result<Action> {
        match (&tensor.scaled, self.options.target) {
            (None, _) => Ok(Action::Copy),
            (Some(scaled), _) if scaled.recorded && self.output == Kind::Safetensors => {
                Ok(Action::Copy)
            }
            (_, Target::Scheme(_)) => Ok(Action::Cast(Cast::to(self.dense))),
            (_, Target::Cast(_)) => Err(Error::refused(format!(
                "{} is quantized and not selected, but the output could not say how its scales \
                 apply; select it too",
                tensor.name()
            ))),
        }
    }
}

/// FNV-1a, which gives each tensor its own random bits however the checkpoint is sharded.
fn hash(name: &str) -> u64 {
    name.bytes().fold(0xCBF2_9CE4_8422_2325, |hash, byte| {
        (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01B3)
    })
}
