//! Deciding everything about a conversion before any of it is written.

mod config;
pub(super) mod linear;
mod loaders;
mod options;
mod parts;
mod pinned;
pub(super) mod quantization;
mod select;
mod unscaled;

use std::ops::Range;
use std::path::{Path, PathBuf};

pub(super) use loaders::Adjustment;
pub use loaders::{Loader, Outcome, Unloadable, Verdict};
pub(super) use options::Pick;
pub use options::{Options, Patterns};
use serde_json::{Map, Value, json};

use super::error::{Error, Result};
use super::input::{self, CONFIG};
use super::layouts::{self, ours};
use super::output::Destination;
use super::stored::{Kind, Metadata, Stored};
use super::{Checkpoint, Tensor, json, npy, safetensors};
use crate::spec::{Cast, Format, Scheme, Target};

/// What happens to a tensor. One that is quantized is dequantized first, unless it is copied.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Action {
    /// It is copied, with any scales.
    Copy,
    /// Each element is cast.
    Cast(Cast),
    /// It becomes codes and scales.
    Quantize(Scheme),
    /// It is rounded to the target, and written in the format.
    Round(Target, Format),
}

/// One tensor's part in a [`Plan`].
#[derive(Clone, Debug)]
pub struct Step<'a> {
    /// The input's tensor.
    pub tensor: &'a Tensor,
    /// What happens to it.
    pub action: Action,
    /// Why it stays in float32 or float64 where the default would convert it, as a clause.
    pub kept: Option<&'static str>,
    /// What it is written as: its data, then any scales.
    pub(super) arrays: Vec<Stored>,
    pub(super) adjustment: Option<Adjustment>,
}

impl<'a> Step<'a> {
    fn new(tensor: &'a Tensor, action: Action) -> Self {
        let (name, axes) = (tensor.name(), tensor.axes());
        let dense = |format| vec![Stored::new(name.to_owned(), format, axes.to_vec())];
        let arrays = match (action, &tensor.scaled) {
            (Action::Copy, None) => dense(tensor.data.format),
            (Action::Copy, Some(scaled)) => ours::arrays(name, axes, scaled.scheme),
            (Action::Cast(Cast { format, .. }) | Action::Round(_, format), _) => dense(format),
            (Action::Quantize(scheme), _) => ours::arrays(name, axes, scheme),
        };
        Self { tensor, action, kept: None, adjustment: None, arrays }
    }

    /// The bytes that it takes in the output, with its scales.
    pub fn bytes(&self) -> u64 {
        self.arrays.iter().map(Stored::bytes).sum()
    }

    /// The name of its format or scheme in the output.
    pub fn stored_as(&self) -> String {
        self.scheme().map_or_else(|| self.arrays[0].format.to_string(), |scheme| scheme.to_string())
    }

    /// What it is scaled by on its way, if anything.
    pub(super) fn scaled_by(&self) -> Option<Scheme> {
        match self.action {
            Action::Quantize(scheme) | Action::Round(Target::Scheme(scheme), _) => Some(scheme),
            _ => None,
        }
    }

    /// Its scheme in the output.
    pub(super) fn scheme(&self) -> Option<Scheme> {
        match self.action {
            Action::Quantize(scheme) => Some(self.adjustment.map_or(scheme, |a| a.stored(scheme))),
            Action::Copy => self.tensor.scaled.as_ref().map(|scaled| scaled.scheme),
            _ => None,
        }
    }
}

/// A file or tensor of the input that the output does not have.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LeftOut {
    /// Its name.
    pub name: String,
    /// The reason, as a clause.
    pub why: &'static str,
}

/// A file of tensors to write.
#[derive(Debug)]
pub(super) struct OutputShard {
    /// Its name in a folder.
    pub name: String,
    pub header: Vec<u8>,
    pub steps: Range<usize>,
    pub size: u64,
}

/// A conversion that has been checked, and has written nothing yet.
#[derive(Debug)]
pub struct Plan<'a> {
    pub(super) input: &'a Checkpoint,
    pub(super) options: Options,
    pub(super) destination: Destination,
    pub(super) steps: Vec<Step<'a>>,
    pub(super) shards: Vec<OutputShard>,
    /// A folder's config and index, by name.
    pub(super) texts: Vec<(String, String)>,
    /// A folder's other files.
    pub(super) copies: Vec<PathBuf>,
    left_out: Vec<LeftOut>,
    verdicts: Vec<Verdict>,
    /// If the input has parts, the place and plan of each. They have the shards and the texts.
    parts: Vec<(&'a Path, Plan<'a>)>,
}

impl<'a> Plan<'a> {
    /// Plans to write `input` to `output`: a file of the kind that its extension names or, from a
    /// folder and with no such extension, a folder.
    ///
    /// Fails if the output is in the way or cannot hold the result, if no tensor is selected, or
    /// if a loader would misread the output, or none would run the folder.
    pub fn new(input: &'a Checkpoint, output: impl AsRef<Path>, options: &Options) -> Result<Self> {
        let destination = Destination::new(input, output.as_ref(), options.force)?;
        if destination.kind == Kind::Folder {
            parts::check_library(input, options)?;
        }
        let mut plan = if input.parts.is_empty() {
            let picks = options.patterns.pick(input.tensors.iter().map(Tensor::name))?;
            let selection = select::select(input, options, destination.kind, picks)?;
            Self::of_model(input, destination, options, selection)?
        } else if destination.kind == Kind::Folder {
            Self::of_parts(input, destination, options)?
        } else {
            return Self::of_main_model(input, output.as_ref(), options);
        };
        if plan.destination.kind == Kind::Folder {
            let input::SideFiles { copied, left } = input::side_files(input)?;
            plan.copies = copied;
            plan.left_out.extend(left);
        }
        Ok(plan)
    }

    fn unplanned(input: &'a Checkpoint, destination: Destination, options: &Options) -> Self {
        let (steps, shards, texts, copies, left_out, verdicts, parts) = Default::default();
        let options = options.clone();
        Self {
            input,
            options,
            destination,
            steps,
            shards,
            texts,
            copies,
            left_out,
            verdicts,
            parts,
        }
    }

    /// Plans one model, but not the other files of its folder.
    fn of_model(
        input: &'a Checkpoint,
        destination: Destination,
        options: &Options,
        (steps, left_out): (Vec<Step<'a>>, Vec<LeftOut>),
    ) -> Result<Self> {
        if let Some(name) =
            layouts::repeated(steps.iter().flat_map(|s| &s.arrays).map(|a| &*a.name))
        {
            return Err(Error::Refused(format!(
                "quantizing would write {name}, which is another tensor's name; use --exclude"
            )));
        }
        let verdicts = loaders::check(input, &steps, options, &destination)?;
        let mut plan =
            Self { steps, left_out, verdicts, ..Self::unplanned(input, destination, options) };
        plan.check_casts()?;
        match &input.folder {
            Some(folder) if plan.destination.kind == Kind::Folder => plan.add_folder(folder)?,
            _ => plan.add_shard(String::new(), 0..plan.steps.len(), &input.shards)?,
        }
        Ok(plan)
    }

    /// What happens to each tensor that is written.
    pub fn steps(&self) -> &[Step<'a>] {
        &self.steps
    }

    /// The files and tensors that are not written.
    pub fn left_out(&self) -> &[LeftOut] {
        &self.left_out
    }

    /// The files of weights that are copied as they are: adapters, and parts that the model needs
    /// but that are not in safetensors.
    pub fn copied_weights(&self) -> impl Iterator<Item = &Path> {
        self.copies.iter().map(PathBuf::as_path).filter(|path| input::is_weights(path))
    }

    /// What each loader will do with the output. There are none where that is not known, as for a
    /// cast of a lone file or of an architecture that cannot be quantized.
    pub fn verdicts(&self) -> &[Verdict] {
        &self.verdicts
    }

    fn add_folder(&mut self, folder: &input::Folder) -> Result<()> {
        let input = self.input;
        for (file, name) in folder.shards.iter().enumerate() {
            let start = self.shards.last().map_or(0, |shard| shard.steps.end);
            let end = self.steps.partition_point(|step| step.tensor.data.file <= file);
            // A shard that held only scales has nothing left.
            if start < end {
                self.add_shard(folder.output_name(name), start..end, &input.shards[file..=file])?;
            }
        }
        if let Some(config) = &folder.config {
            let scheme = self.steps.iter().find_map(Step::scheme);
            let config = config::updated(input, config, &self.steps, scheme)?;
            self.texts.push((CONFIG.to_owned(), json::pretty(&config)));
        }
        if let Some((name, metadata)) = &folder.index {
            self.texts.push((folder.output_name(name), self.index(metadata.clone())));
        }
        Ok(())
    }

    fn add_shard(
        &mut self,
        name: String,
        range: Range<usize>,
        sources: &[input::Shard],
    ) -> Result<()> {
        let steps = &mut self.steps[range.clone()];
        let header = match self.destination.kind {
            Kind::Raw => Vec::new(),
            Kind::Npy => npy::lay_out(&mut steps[0].arrays[0]),
            Kind::Safetensors | Kind::Folder => {
                let mut seen = std::collections::HashSet::new();
                let kept = sources.iter().flat_map(|shard| &shard.metadata);
                let kept =
                    kept.filter(|(key, _)| !layouts::describes_layout(key) && seen.insert(key));
                let mut metadata: Metadata = kept.cloned().collect();
                let quantized = steps
                    .iter()
                    .filter_map(|s| Some((s.tensor.name(), s.tensor.axes(), s.scheme()?)));
                metadata.extend(ours::record(quantized));
                safetensors::lay_out(
                    steps.iter_mut().flat_map(|s| &mut s.arrays).collect(),
                    &metadata,
                )?
            }
        };
        let size = header.len() as u64 + steps.iter().map(Step::bytes).sum::<u64>();
        self.shards.push(OutputShard { name, header, steps: range, size });
        Ok(())
    }

    fn index(&self, mut metadata: Map<String, Value>) -> String {
        metadata.insert(
            "total_size".to_owned(),
            self.steps.iter().map(Step::bytes).sum::<u64>().into(),
        );
        let mut places = Vec::new();
        for shard in &self.shards {
            let arrays = self.steps[shard.steps.clone()].iter().flat_map(|step| &step.arrays);
            places.extend(arrays.map(|array| (&array.name, &shard.name)));
        }
        places.sort();
        // Written as text, since a tree of values would take several times the memory.
        let mut text = json::pretty(&json!({ "metadata": metadata }));
        text.truncate(text.len() - "\n}\n".len());
        let mut separator = ",\n  \"weight_map\": {";
        for (name, shard) in places {
            text += &format!("{separator}\n    {}: {}", json!(name), json!(shard));
            separator = ",";
        }
        text + "\n  }\n}\n"
    }
}
