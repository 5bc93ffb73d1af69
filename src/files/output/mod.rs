//! Running a plan: the output is built beside its place, flushed, and renamed into it.

mod comfy;
mod privacy;
mod shard;
mod staging;
mod words;
mod writer;

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use super::array::Kind;
use super::destination::{self, Destination};
use super::error::{Context, Error, Result};
use super::input::names::is_weights;
use super::input::shard::{Shard, stamp};
use super::json;
use super::manifest::{self, Checksum, MANIFEST, Manifest};
use super::norms::Norms;
use super::plan::model::Plan;
use super::plan::options::Options;
use super::plan::step::Step;
use super::stream::pipeline::{Pipeline, Progress};
use crate::run::Device;
use crate::spec::Losses;
use shard::{Converter, Measures};
use staging::{Staging, sync_folder, write_synced};

/// What a conversion did.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Report {
    /// What each of the plan's [`steps`](Plan::steps) lost.
    pub losses: Vec<Losses>,
    /// The error of each step's values, as [`compare`](super::compare) would find it. A copy has
    /// none, and nor has a cast between real and complex numbers.
    pub errors: Vec<Option<Norms>>,
    /// How many shards an interrupted run had already finished.
    pub resumed_shards: usize,
}

impl Report {
    /// What all the tensors lost.
    pub fn total(&self) -> Losses {
        self.losses.iter().copied().sum()
    }

    /// The relative RMS error of all the converted tensors together.
    pub fn relative_rms(&self) -> f64 {
        self.errors.iter().flatten().copied().sum::<Norms>().relative_rms()
    }

    fn add(&mut self, steps: &[Step<'_>], measures: Vec<Measures>) {
        for (step, (lost, error)) in steps.iter().zip(measures) {
            self.losses.push(lost);
            self.errors.push(step.is_measured().then_some(error));
        }
    }
}

impl Plan<'_> {
    /// Converts on `device`. If it fails, the output's place is as it was.
    ///
    /// After an interruption, a crash or a full disk, a folder's finished shards stay in a hidden
    /// folder beside it. The next run uses them if the input and the options are the same.
    pub fn run(&self, device: &Device, progress: &dyn Progress) -> Result<Report> {
        let mut staging = Staging::open(&self.destination, &self.identity())?;
        let result = self.build(&mut staging, device, progress).and_then(|report| {
            self.check_input_unchanged()?;
            match progress.should_stop() {
                true => Err(Error::Interrupted),
                false => self
                    .restrict(&staging.output())
                    .and_then(|()| staging.commit())
                    .map(|()| report),
            }
        });
        let may_succeed_later =
            matches!(result, Err(Error::Interrupted | Error::Io { .. } | Error::Conversion { .. }));
        if !(may_succeed_later && staging.resumable) {
            staging.remove();
        }
        result
    }

    /// The files that the output's tensors are made from.
    fn sources(&self) -> impl Iterator<Item = &Shard> {
        self.input.shards.iter().chain(&self.importance)
    }

    /// Everything that the shards' bytes depend on. No device changes them.
    fn identity(&self) -> String {
        let options = Options { force: false, ..self.options.clone() };
        let shards = self.sources().map(|shard| (shard.path.canonicalize().ok(), &shard.stamp));
        let folders = self.models().into_iter().flat_map(|(_, plan)| &plan.input.folder);
        let configs: Vec<_> = folders.map(|f| (&f.config, &f.modelopt_config)).collect();
        format!(
            "{} {options:?} {:?} {configs:?}",
            env!("CARGO_PKG_VERSION"),
            shards.collect::<Vec<_>>()
        )
    }

    fn check_input_unchanged(&self) -> Result<()> {
        for shard in self.sources() {
            if stamp(&shard.path)? != shard.stamp {
                return Err(Error::invalid(&shard.path, "it changed while it was being converted"));
            }
        }
        Ok(())
    }

    fn build(
        &self,
        staging: &mut Staging<'_>,
        device: &Device,
        progress: &dyn Progress,
    ) -> Result<Report> {
        let elements = |steps: &[Step<'_>]| steps.iter().map(|step| step.tensor.elements()).sum();
        progress.begin(elements(&self.steps));
        let (root, shown) = (staging.output(), &self.destination.shown);
        let (mut report, mut manifest) = (Report::default(), Manifest::default());
        for (place, plan) in self.models() {
            let mut converter = Converter::new(plan, Pipeline::new(plan.input, device, progress));
            if self.destination.kind != Kind::Folder {
                report.add(&plan.steps, converter.write(&plan.shards[0], &root)?.0);
                return Ok(report);
            }
            for shard in &plan.shards {
                let (number, name) = (manifest.files.len(), place.join(&shard.name));
                let path = root.join(&name);
                path.parent().map_or(Ok(()), fs::create_dir_all).writing(shown)?;
                let (measures, checksum) = match staging.finished(number, &path, shard.steps.len())
                {
                    Some(finished) => {
                        progress.advance(elements(&plan.steps[shard.steps.clone()]));
                        report.resumed_shards += 1;
                        finished
                    }
                    None => {
                        let written = converter.write(shard, &path).map_err(|e| e.in_part(place));
                        let (measures, checksum) =
                            written.inspect_err(|_| drop(fs::remove_file(&path)))?;
                        staging.finish(number, &path, &measures, checksum)?;
                        (measures, checksum)
                    }
                };
                report.add(&plan.steps[shard.steps.clone()], measures);
                manifest.files.insert(manifest::key(&name), checksum);
            }
        }
        // An earlier run may have copied a file that the input no longer has.
        remove_unlisted(&root, Path::new(""), &manifest).writing(shown)?;
        self.write_other_files(&root, manifest, progress)?;
        Ok(report)
    }

    fn write_other_files(
        &self,
        root: &Path,
        mut manifest: Manifest,
        progress: &dyn Progress,
    ) -> Result<()> {
        let shown = &self.destination.shown;
        let mut write = |name: &Path, source: &mut dyn io::Read| {
            let to = root.join(name);
            to.parent().map_or(Ok(()), fs::create_dir_all)?;
            // `fs::copy` would keep a cache's read-only permissions.
            let mut file = File::create(&to)?;
            io::copy(source, &mut file).and_then(|_| file.sync_all())?;
            manifest.files.insert(manifest::key(name), Checksum::of_file(&to)?);
            Ok(())
        };
        for name in &self.copies {
            if progress.should_stop() {
                return Err(Error::Interrupted);
            }
            let from = self.input.path.join(name);
            write(name, &mut File::open(&from).reading(&from)?).writing(&shown.join(name))?;
        }
        for (place, plan) in self.models() {
            for (name, text) in &plan.texts {
                let name = place.join(name);
                write(&name, &mut text.as_bytes()).writing(&shown.join(&name))?;
            }
        }
        let text = json::pretty(&manifest);
        write_synced(&root.join(MANIFEST), text.as_bytes()).writing(&shown.join(MANIFEST))?;
        let folders = manifest.files.keys().flat_map(|name| Path::new(name).ancestors().skip(1));
        BTreeSet::from_iter(folders).iter().for_each(|folder| sync_folder(&root.join(folder)));
        Ok(())
    }

    /// Makes each file and folder at `staged` as private as its sources, and as what it replaces.
    /// Until it is moved, the staging folder shuts others out.
    fn restrict(&self, staged: &Path) -> Result<()> {
        let Destination { path: old, shown, kind, .. } = &self.destination;
        let shards = |plan: &Plan<'_>| {
            let paths = plan.input.shards.iter().map(|shard| shard.path.clone());
            paths.chain([plan.input.path.clone()]).collect::<Vec<_>>()
        };
        if *kind != Kind::Folder {
            return privacy::restrict(staged, &[shards(self), vec![old.clone()]].concat())
                .writing(shown);
        }
        let mut files = BTreeMap::from([(PathBuf::from(MANIFEST), Vec::new())]);
        files.extend(self.copies.iter().map(|name| (name.clone(), Vec::new())));
        for (place, plan) in self.models() {
            files.extend(plan.texts.iter().map(|(name, _)| (place.join(name), Vec::new())));
            // The old weights may have been in shards of other names.
            let replaced = destination::names_in(&old.join(place)).unwrap_or_default();
            let replaced = replaced.iter().filter(|name| is_weights(name));
            let mut sources = shards(plan);
            sources.extend(replaced.map(|name| old.join(place).join(name)));
            files
                .extend(plan.shards.iter().map(|shard| (place.join(&shard.name), sources.clone())));
        }
        let folders: Vec<_> =
            files.keys().flat_map(|name| name.ancestors().skip(1)).map(Path::to_owned).collect();
        files.extend(folders.into_iter().map(|folder| (folder, Vec::new())));
        for (name, mut models) in files {
            models.extend(
                name.ancestors().flat_map(|name| [self.input.path.join(name), old.join(name)]),
            );
            privacy::restrict(&staged.join(name), &models).writing(shown)?;
        }
        Ok(())
    }
}

fn remove_unlisted(root: &Path, folder: &Path, manifest: &Manifest) -> io::Result<()> {
    for name in destination::names_in(&root.join(folder))? {
        let (name, path) = (folder.join(&name), root.join(folder).join(&name));
        if path.symlink_metadata()?.is_dir() {
            remove_unlisted(root, &name, manifest)?;
            // This fails, as it should, on a folder that holds a shard.
            let _ = fs::remove_dir(path);
        } else if !manifest.files.contains_key(&manifest::key(&name)) {
            fs::remove_file(path)?;
        }
    }
    Ok(())
}
