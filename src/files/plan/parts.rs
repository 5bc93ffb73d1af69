//! Planning a whole input. In a folder of several models, each gets a plan of its own.

use std::path::Path;

use super::architecture::Architecture;
use super::model::Plan;
use super::options::{Options, Pick};
use super::overrides::{self, Claim};
use super::select;
use super::side_files::{SideFiles, side_files};
use super::step::{Action, LeftOut, Step};
use crate::files::array::Kind;
use crate::files::checkpoint::{Checkpoint, Part};
use crate::files::destination::Destination;
use crate::files::error::{Error, Result};
use crate::files::message::{Message, Setting, message};
use crate::files::verdict::Loader;
use crate::spec::Target;

fn quantizes(options: &Options) -> bool {
    options.schemes().next().is_some() && !options.fake_quant
}

/// Whether some target is a scheme, and the folder's main model can be quantized.
fn suits_main_model(input: &Checkpoint, options: &Options) -> bool {
    options.schemes().next().is_some()
        && input.main_model().is_some_and(|main| Architecture::required(main, options).is_ok())
}

/// Fails if the library that loads the whole folder would not run the output.
fn check_library(input: &Checkpoint, options: &Options) -> Result<()> {
    let (shown, has_main) = (input.path.display(), input.main_model().is_some());
    if let (Some(loader), false) = (options.loader, has_main) {
        return Err(Error::usage(format!("{loader} loads one model, and {shown} holds several")));
    }
    let is_for_modules = input.contents.has_modules && options.loader.is_none();
    if !quantizes(options) || (has_main && !is_for_modules) {
        return Ok(());
    }
    // sentence-transformers calls `forward` itself, past the hook that dequantizes the weights.
    let library = if input.contents.is_pipeline { "diffusers" } else { "sentence-transformers" };
    let has_loader = suits_main_model(input, options);
    let or = if has_loader {
        message![", or write it for one loader alone with ", Setting::Loader]
    } else {
        "".into()
    };
    Err(Error::refused(message![
        format!(
            "cannot quantize {shown}: {library} is not known to run it in {}; cast it \
                 to bf16 or fp16, or use ",
            options.schemes().next().map_or(options.target, Target::Scheme)
        ),
        Setting::FakeQuant,
        or
    ]))
}

impl<'a> Plan<'a> {
    /// Plans to write `input` to `output`: a file of the kind that its extension names or, from a
    /// folder and with no such extension, a folder.
    ///
    /// Fails if the output is in the way or cannot hold the result, if no tensor is selected, or
    /// if a loader would misread the output, or none would run the folder.
    pub fn new(input: &'a Checkpoint, output: impl AsRef<Path>, options: &Options) -> Result<Self> {
        let destination = Destination::new(input, output.as_ref(), options.force)?;
        if options.loader == Some(Loader::ComfyUi) && destination.kind != Kind::Safetensors {
            let shown = destination.shown.display();
            return Err(Error::usage(format!(
                "ComfyUI loads one safetensors file, and {shown} is none"
            )));
        } else if options.loader == Some(Loader::ComfyUi) && options.fake_quant {
            // It would round other layers than quantizing takes, and to other bits in NVFP4.
            return Err(Error::usage(message![
                Setting::FakeQuant,
                " does not go with ",
                Setting::Loader.with(Loader::ComfyUi.name()),
                "; quantize, and convert the result back to bf16"
            ]));
        } else if destination.kind == Kind::Folder {
            check_library(input, options)?;
        }
        let mut plan = if input.parts.is_empty() {
            let claims = overrides::claims(&input.tensors, options)?;
            let selection = select::select(input, options, destination.kind, claims)?;
            Self::of_model(input, destination, options, selection)?
        } else if destination.kind == Kind::Folder {
            Self::of_parts(input, destination, options)?
        } else {
            return Self::of_main_model(input, output.as_ref(), options);
        };
        overrides::check_used(&plan.steps, options)?;
        plan.add_search()?;
        if plan.destination.kind == Kind::Folder {
            let SideFiles { copied, left } = side_files(input)?;
            plan.copies = copied;
            plan.left_out.extend(left);
        }
        Ok(plan)
    }

    /// Plans each of the input's parts, and lists all their steps under the whole's names.
    fn of_parts(
        input: &'a Checkpoint,
        destination: Destination,
        options: &Options,
    ) -> Result<Self> {
        let mut claims = overrides::claims(&input.tensors, options)?.into_iter();
        let targets: Vec<_> = options.targets().collect();
        let is_scheme = |claim: &Claim| matches!(targets[claim.target], Target::Scheme(_));
        let mut whole = Self::unplanned(input, destination, options);
        let mut unselected = Vec::new();
        for part in &input.parts {
            let Part { path, model } = part;
            let options =
                &Options { loader: options.loader.filter(|_| part.is_main()), ..options.clone() };
            let mut claims: Vec<_> = claims.by_ref().take(model.tensors.len()).collect();
            // A module's own class loads it, and knows no scales.
            let stays_dense = quantizes(options) && !part.is_main();
            let names_scheme = |claim: &Claim| is_scheme(claim) && claim.pick == Pick::Named;
            let is_named = |own: &Vec<Claim>| own.last().is_some_and(names_scheme);
            if stays_dense && let Some(at) = claims.iter().position(is_named) {
                return Err(Error::refused(format!(
                    "no loader takes {} quantized, as it is not in the folder's main model",
                    part.name(model.tensors[at].name())
                )));
            } else if stays_dense || (suits_main_model(input, options) && !part.is_main()) {
                // Fake quantization skips the same parts, but takes a tensor that is named exactly.
                let stands =
                    |claim: &Claim| !is_scheme(claim) || (names_scheme(claim) && !stays_dense);
                claims.iter_mut().for_each(|own| own.retain(stands));
            }
            let selection = match claims.iter().all(Vec::is_empty) {
                true => Err(Error::NothingSelected {
                    why: "in a folder, a scheme takes only the linear layers of the main model"
                        .into(),
                }),
                false => select::select(model, options, whole.destination.kind, claims),
            };
            let selection = match selection {
                Err(error @ Error::NothingSelected { .. }) => {
                    unselected.push(error);
                    (copied(part)?, Vec::new())
                }
                selection => selection.map_err(|error| error.in_part(path))?,
            };
            let plan = Self::of_model(model, whole.destination.clone(), options, selection)
                .map_err(|error| error.in_part(path))?;
            let renamed = |left: &LeftOut| LeftOut { name: part.name(&left.name), ..*left };
            whole.left_out.extend(plan.left_out.iter().map(renamed));
            if part.is_main() {
                whole.verdicts.clone_from(&plan.verdicts);
                whole.is_unproven = plan.is_unproven;
            }
            whole.parts.push((path, plan));
        }
        if unselected.len() == input.parts.len() {
            return Err(unselected.swap_remove(0));
        }
        let mut first = 0;
        for (_, plan) in &whole.parts {
            // Steps are in the order of their tensors, but some tensors have none.
            let mut twins = plan.input.tensors.iter().zip(&input.tensors[first..]);
            for step in &plan.steps {
                // The matrices of a stack are in the main model, whose names are the whole's.
                if !plan.input.tensors.as_ptr_range().contains(&std::ptr::from_ref(step.tensor)) {
                    whole.steps.push(step.clone());
                    continue;
                }
                let twin = twins.find(|(own, _)| std::ptr::eq(*own, step.tensor));
                whole.steps.extend(twin.map(|(_, tensor)| Step { tensor, ..step.clone() }));
            }
            first += plan.input.tensors.len();
        }
        Ok(whole)
    }

    /// Plans one file from a folder of several models. It gets the main one.
    fn of_main_model(input: &'a Checkpoint, output: &Path, options: &Options) -> Result<Self> {
        let main = input.main_model().ok_or_else(|| {
            Error::refused(format!(
                "one file cannot hold the models of {}; write a folder, or give one, such as {}",
                input.path.display(),
                input.parts[0].model.path.display()
            ))
        })?;
        let mut plan = Self::new(main, output, options)?;
        let why = "the output holds one model";
        let others = input.parts.iter().filter(|part| !part.is_main());
        plan.left_out.extend(others.map(|part| LeftOut { name: part.name(""), why }));
        Ok(plan)
    }

    /// The plan of each model that is written, with its place in the output.
    pub(in crate::files) fn models(&self) -> Vec<(&Path, &Self)> {
        match self.parts.is_empty() {
            true => vec![("".as_ref(), self)],
            false => self.parts.iter().map(|(path, plan)| (*path, plan)).collect(),
        }
    }
}

/// The steps of a part of which nothing is selected.
fn copied(part: &Part) -> Result<Vec<Step<'_>>> {
    match part.model.tensors.iter().find(|tensor| tensor.is_quantized()) {
        Some(tensor) => Err(Error::refused(format!(
            "{} is quantized and not selected, but the output could not say how its scales apply; \
             cast the whole folder to bf16 first",
            part.name(tensor.name())
        ))),
        None => Ok(part.model.tensors.iter().map(|t| Step::new(t, Action::Copy)).collect()),
    }
}
