//! Stopping a cast that would ruin a model for want of scales.

use super::architecture::Architecture;
use super::options::Options;
use super::step::{Action, Step};
use crate::files::array::Kind;
use crate::files::checkpoint::Checkpoint;
use crate::files::error::{Damage, Error, Result};
use crate::files::input::parts::Contents;
use crate::files::stream::pipeline::Pipeline;
use crate::spec::{Block, Format, Losses, Target};

pub struct CastGuard<'a> {
    pub input: &'a Checkpoint,
    pub options: &'a Options,
    pub output: Kind,
}

impl CastGuard<'_> {
    /// Fails on a cast whose damage is certain from the formats alone.
    pub fn check_formats(&self, steps: &[Step<'_>]) -> Result<()> {
        let is_model = self.input.kind == Kind::Folder && !self.output.is_array();
        for step in steps {
            match self.guarded_cast(step) {
                Some(Format::BOOL) => return Err(self.damage(step, Format::BOOL, Damage::Bool)),
                Some(format) if is_model && format.bits() <= 8 => {
                    return Err(self.damage(step, format, Damage::Coarse));
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Fails if the step, which `lost` this, turned most of a matrix's non-zero values into zero.
    pub fn check_erasure(
        &self,
        pipeline: Pipeline<'_>,
        step: &Step<'_>,
        lost: Losses,
    ) -> Result<()> {
        let (tensor, erased) = (step.tensor, lost.became_zero);
        let is_suspect = erased > 0 && tensor.axes().len() >= 2;
        let Some(format) = self.guarded_cast(step).filter(|_| is_suspect) else { return Ok(()) };
        // Counting ends once enough values are known to survive, usually in the first slab.
        if erased <= tensor.elements() / 2 {
            let (mut worker, mut values, mut non_zero) = (pipeline.worker(), Vec::new(), 0);
            for slab in pipeline.cut(tensor, Block::new(1, 1)).slabs() {
                if pipeline.progress.should_stop() {
                    return Err(Error::Interrupted);
                }
                worker.numbers(tensor, slab, &mut values)?;
                non_zero += values.iter().filter(|&&value| value != 0.0).count() as u64;
                if erased <= non_zero / 2 {
                    return Ok(());
                }
            }
        }
        Err(self.damage(step, format, Damage::Erased { values: erased }))
    }

    /// The format that the step casts a checkpoint's floats to, unless any damage is allowed.
    fn guarded_cast(&self, step: &Step<'_>) -> Option<Format> {
        let (Action::Cast(cast) | Action::Round(Target::Cast(cast), _)) = step.action else {
            return None;
        };
        let is_guarded = !self.options.unscaled && !self.input.kind.is_array();
        let changes = step.tensor.holds_floats() && step.tensor.format() != cast.format;
        (is_guarded && changes).then_some(cast.format)
    }

    fn damage(&self, step: &Step<'_>, format: Format, damage: Damage) -> Error {
        // Loaders take a folder only in some schemes.
        let in_file = self.output != Kind::Folder || self.options.fake_quant;
        let Contents { is_pipeline, has_modules, .. } = self.input.contents;
        let takes_schemes = !is_pipeline
            && (!has_modules || self.options.loader.is_some())
            && Architecture::required(self.input, self.options).is_ok();
        let instead = match (format.as_float().is_some(), format.bits()) {
            _ if !in_file && !takes_schemes => "bf16",
            (true, 9..) => "bf16",
            (false, 2..=4) if in_file => "int4-group",
            (false, _) if in_file => "int8-row",
            (false, 2..=4) => "w4a16",
            (false, _) => "w8a8",
            (true, 5..=6) if in_file => "mxfp6",
            (_, 2..=4) => "nvfp4",
            _ => "fp8-row",
        };
        Error::Unscaled { tensor: step.tensor.name().to_owned(), format, damage, instead }
    }
}
