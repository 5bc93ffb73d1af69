//! Which loaders will run an output, and writing it so that they do.

pub mod comfyui;
mod conditions;
mod lone;
mod rules;

use super::architecture::Architecture;
use super::options::Options;
use super::step::{Action, Adjustment, Step};
use super::storage::{Storage, for_model};
use super::{config, linear};
use crate::files::array::Kind;
use crate::files::checkpoint::Checkpoint;
use crate::files::destination::Destination;
use crate::files::error::{Error, Result};
use crate::files::layouts::ours;
use crate::files::verdict::{Loader, Outcome, Unloadable, Verdict};
use crate::spec::{Block, Scheme, Target};
use conditions::{Model, Written};
use rules::{RULES, When};

/// Changes the steps of a model folder to the way of writing that its loaders take.
pub fn adjust(steps: &mut [Step<'_>], only: Option<Loader>) {
    if !steps.iter().any(|step| step.scaled_by().is_some() && linear::is_expert(step.tensor)) {
        return;
    }
    for step in steps {
        let Some(scheme) = step.scaled_by() else { continue };
        step.adjustment = Adjustment::of(scheme, linear::is_expert(step.tensor), only);
        if let Some(stored) = step.scheme() {
            step.arrays = ours::arrays(step.tensor.name(), step.tensor.axes(), stored);
        }
    }
}

/// What each loader does with the output, where that is known. Fails if it must not be written.
pub fn check(
    input: &Checkpoint,
    steps: &[Step<'_>],
    options: &Options,
    destination: &Destination,
) -> Result<Vec<Verdict>> {
    let is_folder = destination.kind == Kind::Folder;
    if options.loader == Some(Loader::ComfyUi) && steps.iter().any(Step::is_for_comfyui) {
        return lone::check_name(destination).map(|()| vec![comfyui::verdict(input)]);
    } else if let (Some(loader), false) =
        (options.loader.filter(|&l| l != Loader::ComfyUi), is_folder)
    {
        let shown = destination.shown.display();
        return Err(Error::usage(format!("{loader} loads model folders, and {shown} is a file")));
    } else if destination.kind.is_array() {
        return Ok(Vec::new());
    }
    let dtype = config::model_format(input, options);
    let model = |scheme: Option<Scheme>, only| Model {
        tensors: steps.iter().map(|step| Written::new(step, scheme, only)).collect(),
        config: input.config(),
        dtype,
        is_folder,
    };
    let verdicts = judge(&model(None, options.loader), options.loader);
    let runs = |verdict: &Verdict| verdict.outcome == Outcome::Runs;
    let is_quantized = steps.iter().any(|step| step.scheme().is_some());
    if !is_folder {
        if is_quantized {
            lone::check(input, destination)?;
        }
        return Ok(verdicts.into_iter().filter(|verdict| !runs(verdict)).collect());
    }
    if is_acceptable(&verdicts, options.loader) {
        // The rules are silent on other architectures, and on weights cast to rare formats.
        let is_rare = |step: &Step<'_>| match step.action {
            Action::Cast(cast) => !rules::DENSE_FORMATS.contains(&cast.format),
            _ => false,
        };
        let is_known = Architecture::of(input.config()).is_proven() && !steps.iter().any(is_rare);
        return Ok(if is_known { verdicts } else { Vec::new() });
    }
    let works_alone =
        |&only: &Loader| is_acceptable(&judge(&model(None, Some(only)), Some(only)), Some(only));
    let works = |&scheme: &Scheme| {
        let verdicts =
            judge(&model(Some(for_model(scheme, dtype)), options.loader), options.loader);
        verdicts.iter().filter(|v| options.loader.is_none_or(|only| only == v.loader)).all(runs)
    };
    let schemes = Storage::ALL.map(Storage::scheme).into_iter();
    let works_in = |block: &Block| match options.target {
        Target::Scheme(own) => {
            Storage::of(own.block(*block)) == Storage::of(own) && works(&own.block(*block))
        }
        Target::Cast(_) => false,
    };
    let groups = rules::GROUP_SIZES.into_iter().map(|size| Block::new(1, size));
    Err(Error::Unloadable(Unloadable {
        blocks: groups.filter(works_in).collect(),
        loaders: Loader::ALL.into_iter().filter(works_alone).collect(),
        schemes: schemes.filter(|scheme| is_quantized && works(scheme)).collect(),
        verdicts: verdicts
            .into_iter()
            .filter(|v| !runs(v) && options.loader.is_none_or(|only| only == v.loader))
            .collect(),
    }))
}

/// Whether a loader that counts runs the output, and none computes garbage from it.
fn is_acceptable(verdicts: &[Verdict], only: Option<Loader>) -> bool {
    let counted = verdicts.iter().filter(|v| only.is_none_or(|only| only == v.loader));
    let any = |outcome| counted.clone().any(|verdict| verdict.outcome == outcome);
    any(Outcome::Runs) && !any(Outcome::Garbage)
}

/// For each loader, the first of the worst rules that apply.
fn judge(model: &Model<'_>, only: Option<Loader>) -> Vec<Verdict> {
    let applying = RULES.iter().filter_map(|rule| Some((rule, model.find(rule)?)));
    let applying: Vec<_> = applying.collect();
    let verdict = |loader| {
        let own = applying.iter().filter(|(rule, _)| rule.loaders.contains(&loader));
        let Some((rule, tensor)) = own.rev().max_by_key(|(rule, _)| rule.outcome) else {
            return Verdict { loader, outcome: Outcome::Runs, why: None, cure: None, tensor: None };
        };
        let is_to_blame = rule.outcome != Outcome::Runs
            && !matches!(rule.when, When::Always | When::NotBfloat16 | When::LoneFile);
        let tensor = is_to_blame.then(|| tensor.name().to_owned());
        Verdict { loader, outcome: rule.outcome, why: Some(rule.why), cure: rule.cure, tensor }
    };
    // Nothing is known of vLLM and a model that it has no class for, unless the user vouches for it.
    let architecture = Architecture::of(model.config);
    let counts_vllm = architecture.in_vllm || !architecture.is_proven() || !model.is_folder;
    let counts = |&loader: &Loader| loader != Loader::Vllm || counts_vllm || only == Some(loader);
    Loader::ALL.into_iter().filter(counts).map(verdict).collect()
}
