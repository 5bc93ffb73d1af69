//! Running a plan: the output is built beside its place, flushed, and renamed into it.

mod destination;
mod shard;
mod staging;
mod writer;

use std::fs::{self, File};
use std::io;
use std::path::Path;

pub use destination::{Destination, MANIFEST};
use shard::Converter;
use staging::{Staging, sync_folder, write_synced};

use super::error::{Context, Error, Result};
use super::input::stamp;
use super::stored::Kind;
use super::stream::Pipeline;
use super::{Options, Plan, Progress, json};
use crate::{Device, Losses};

/// What a conversion did.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Report {
    /// What each of the plan's [`steps`](Plan::steps) lost.
    pub losses: Vec<Losses>,
    /// How many shards an interrupted run had already finished.
    pub resumed_shards: usize,
}

impl Report {
    /// What all the tensors lost.
    pub fn total(&self) -> Losses {
        self.losses.iter().copied().sum()
    }
}

impl Plan<'_> {
    /// Converts on `device`. If it fails, the output's place is as it was.
    ///
    /// After an interruption, a crash or a full disk, a folder's finished shards stay in a hidden
    /// folder beside it. The next run uses them if the input and the options are the same.
    pub fn run(&self, device: &Device, progress: &dyn Progress) -> Result<Report> {
        let mut staging = Staging::open(&self.destination, &self.identity())?;
        let pipeline = Pipeline::new(self.input, device, progress);
        let result = self.build(&mut staging, pipeline).and_then(|report| {
            self.check_input_unchanged()?;
            match progress.should_stop() {
                true => Err(Error::Interrupted),
                false => staging.commit().map(|()| report),
            }
        });
        let may_succeed_later =
            matches!(result, Err(Error::Interrupted | Error::Io { .. } | Error::Conversion { .. }));
        if !(may_succeed_later && staging.resumable) {
            staging.remove();
        }
        result
    }

    /// Everything that the shards' bytes depend on. No device changes them.
    fn identity(&self) -> String {
        let options = Options { force: false, ..self.options.clone() };
        let shards =
            self.input.shards.iter().map(|shard| (shard.path.canonicalize().ok(), &shard.stamp));
        let configs = self.input.folder.as_ref().map(|f| (&f.config, &f.modelopt_config));
        format!(
            "{} {options:?} {:?} {configs:?}",
            env!("CARGO_PKG_VERSION"),
            shards.collect::<Vec<_>>()
        )
    }

    fn check_input_unchanged(&self) -> Result<()> {
        for shard in &self.input.shards {
            if stamp(&shard.path)? != shard.stamp {
                return Err(Error::invalid(&shard.path, "it changed while it was being converted"));
            }
        }
        Ok(())
    }

    fn build(&self, staging: &mut Staging<'_>, pipeline: Pipeline<'_>) -> Result<Report> {
        let elements =
            |steps: &[super::Step<'_>]| steps.iter().map(|step| step.tensor.elements()).sum();
        pipeline.progress.begin(elements(&self.steps));
        let (mut converter, root) = (Converter::new(self, pipeline), staging.output());
        if self.destination.kind != Kind::Folder {
            return Ok(Report {
                losses: converter.write(&self.shards[0], &root)?,
                resumed_shards: 0,
            });
        }
        let mut report = Report::default();
        for (number, shard) in self.shards.iter().enumerate() {
            let path = root.join(&shard.name);
            if let Some(losses) = staging.finished(number, &path, shard.steps.len()) {
                pipeline.progress.advance(elements(&self.steps[shard.steps.clone()]));
                report.losses.extend(losses);
                report.resumed_shards += 1;
                continue;
            }
            let losses =
                converter.write(shard, &path).inspect_err(|_| drop(fs::remove_file(&path)))?;
            staging.finish(number, &path, &losses)?;
            report.losses.extend(losses);
        }
        self.write_small_files(&root)?;
        Ok(report)
    }

    fn write_small_files(&self, root: &Path) -> Result<()> {
        let shown = &self.destination.shown;
        let mut files: Vec<_> = self.shards.iter().map(|shard| shard.name.clone()).collect();
        // An earlier run may have copied a file that the input no longer has.
        for entry in
            fs::read_dir(root).and_then(Iterator::collect::<io::Result<Vec<_>>>).writing(shown)?
        {
            if !files.iter().any(|name| entry.file_name() == **name) {
                fs::remove_file(entry.path())
                    .or_else(|_| fs::remove_dir_all(entry.path()))
                    .writing(shown)?;
            }
        }
        for name in &self.copies {
            let (from, to) = (self.input.path.join(name), root.join(name));
            let mut source = File::open(&from).reading(&from)?;
            // Not `fs::copy`, which would keep a cache's read-only permissions.
            let mut copy = || {
                to.parent().map_or(Ok(()), fs::create_dir_all)?;
                let mut file = File::create(&to)?;
                io::copy(&mut source, &mut file).and_then(|_| file.sync_all())
            };
            copy().writing(&shown.join(name))?;
            files.push(name.to_string_lossy().into_owned());
        }
        files.extend(self.texts.iter().map(|(name, _)| name.clone()).chain([MANIFEST.to_owned()]));
        let manifest = json::pretty(&serde_json::json!(destination::Manifest { files }));
        for (name, text) in self.texts.iter().chain(&[(MANIFEST.to_owned(), manifest)]) {
            write_synced(&root.join(name), text.as_bytes()).writing(&shown.join(name))?;
        }
        sync_folder(root);
        Ok(())
    }
}
