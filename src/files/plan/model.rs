//! The plan of one model: its steps, and the place of each array in the files to write.

use std::ops::Range;
use std::path::{Path, PathBuf};

use super::architecture::Architecture;
use super::options::Options;
use super::step::{LeftOut, Step};
use super::unscaled::CastGuard;
use super::{config, loaders};
use crate::files::array::{Kind, Metadata};
use crate::files::checkpoint::Checkpoint;
use crate::files::destination::Destination;
use crate::files::document::{Members, Node};
use crate::files::error::{Error, Result};
use crate::files::input::folder::Folder;
use crate::files::input::names::{CONFIG, is_weights};
use crate::files::input::shard::Shard;
use crate::files::json::{self, Object};
use crate::files::layouts::ours;
use crate::files::message::{Message, Setting, message};
use crate::files::verdict::{Loader, Verdict};
use crate::files::{layouts, npy, safetensors};

/// A file of tensors to write.
#[derive(Debug)]
pub(crate) struct OutputShard {
    /// Its name in a folder.
    pub name: String,
    pub header: Vec<u8>,
    pub steps: Range<usize>,
    pub size: u64,
}

/// A conversion that has been checked, and has written nothing yet.
#[derive(Debug)]
pub struct Plan<'a> {
    pub(crate) input: &'a Checkpoint,
    pub(crate) options: Options,
    /// The importance file.
    pub(crate) importance: Option<Shard>,
    pub(crate) destination: Destination,
    pub(crate) steps: Vec<Step<'a>>,
    pub(crate) shards: Vec<OutputShard>,
    /// A folder's config and index, by name.
    pub(crate) texts: Vec<(String, String)>,
    /// A folder's other files.
    pub(crate) copies: Vec<PathBuf>,
    pub(crate) left_out: Vec<LeftOut>,
    pub(crate) verdicts: Vec<Verdict>,
    pub(crate) is_unproven: bool,
    /// If the input has parts, the place and plan of each. They have the shards and the texts.
    pub(crate) parts: Vec<(&'a Path, Plan<'a>)>,
}

impl<'a> Plan<'a> {
    pub(crate) fn unplanned(
        input: &'a Checkpoint,
        destination: Destination,
        options: &Options,
    ) -> Self {
        let (steps, shards, texts, copies, left_out, verdicts, parts) = Default::default();
        let options = options.clone();
        Self {
            input,
            options,
            importance: None,
            destination,
            steps,
            shards,
            texts,
            copies,
            left_out,
            verdicts,
            is_unproven: false,
            parts,
        }
    }

    /// Plans one model, but not the other files of its folder.
    pub(crate) fn of_model(
        input: &'a Checkpoint,
        destination: Destination,
        options: &Options,
        (mut steps, left_out): (Vec<Step<'a>>, Vec<LeftOut>),
    ) -> Result<Self> {
        if options.loader == Some(Loader::ComfyUi) {
            loaders::comfyui::adapt(input, &mut steps, options)?;
        }
        if let Some(name) =
            layouts::repeated(steps.iter().flat_map(|s| &s.arrays).map(|a| &*a.name))
        {
            return Err(Error::refused(message![
                format!("quantizing would write {name}, which is another tensor's name; use "),
                Setting::Exclude
            ]));
        }
        let verdicts = loaders::check(input, &steps, options, &destination)?;
        let mut plan =
            Self { steps, left_out, verdicts, ..Self::unplanned(input, destination, options) };
        let architecture = Architecture::of(input.config());
        let is_unproven = |step: &Step<'_>| {
            step.scheme().is_some()
                && (!architecture.is_proven() || architecture.tower(step.tensor).is_some())
        };
        if plan.destination.kind == Kind::Folder && plan.steps.iter().any(is_unproven) {
            (plan.is_unproven, plan.verdicts) = (true, Vec::new());
        }
        plan.cast_guard().check_formats(&plan.steps)?;
        match &input.folder {
            Some(folder) if plan.destination.kind == Kind::Folder => plan.add_folder(folder)?,
            _ => plan.add_shard(String::new(), 0..plan.steps.len(), &input.shards)?,
        }
        Ok(plan)
    }

    pub(crate) fn cast_guard(&self) -> CastGuard<'_> {
        CastGuard { input: self.input, options: &self.options, output: self.destination.kind }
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
        self.copies.iter().map(PathBuf::as_path).filter(|path| is_weights(path))
    }

    /// What each loader will do with the output. There are none where that is not known, as for a
    /// cast of a lone file or of an architecture that cannot be quantized.
    pub fn verdicts(&self) -> &[Verdict] {
        &self.verdicts
    }

    /// Whether it quantizes what only [`Options::any_architecture`] allows. The layers were then
    /// chosen by their names alone, and a loader may compute garbage from the output.
    pub fn is_unproven(&self) -> bool {
        self.is_unproven
    }

    fn add_folder(&mut self, folder: &Folder) -> Result<()> {
        let input = self.input;
        for (file, name) in folder.shards.iter().enumerate() {
            let start = self.shards.last().map_or(0, |shard| shard.steps.end);
            let end = self.steps.partition_point(|step| step.tensor.data.file <= file);
            // A shard that held only scales has nothing left.
            if start < end {
                self.add_shard(folder.output_name(name), start..end, &input.shards[file..=file])?;
            }
        }
        if let Some(config) = &folder.written_config {
            let config = config::updated(input, config, &self.steps, &self.options)?;
            self.texts.push((CONFIG.to_owned(), format!("{}\n", Node::Object(config))));
        }
        if let Some((name, metadata)) = &folder.index {
            self.texts.push((folder.output_name(name), self.index(metadata.clone())));
        }
        Ok(())
    }

    fn add_shard(&mut self, name: String, range: Range<usize>, sources: &[Shard]) -> Result<()> {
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
                    .filter(|step| !step.is_for_comfyui())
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

    fn index(&self, mut metadata: Members) -> String {
        metadata.set("total_size", self.steps.iter().map(Step::bytes).sum::<u64>());
        let mut places = Vec::new();
        for shard in &self.shards {
            let arrays = self.steps[shard.steps.clone()].iter().flat_map(|step| &step.arrays);
            places.extend(arrays.map(|array| (&array.name, &shard.name)));
        }
        places.sort();
        // A tree of the places would take far more room than their text.
        let places = json::pretty(&Object(places.iter().copied())).trim_end().replace('\n', "\n  ");
        let metadata = Node::Object(metadata);
        format!("{{\n  \"metadata\": {metadata:2},\n  \"weight_map\": {places}\n}}\n")
    }
}
