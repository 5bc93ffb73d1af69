//! Converting the tensors of one shard.

use std::collections::HashMap;
use std::{path::Path, ptr};

use super::comfy::OpenTiles;
use super::writer::{OutputFile, Writer};
use crate::files::error::{Context, Error, Result};
use crate::files::layouts::words::is_in_words;
use crate::files::manifest::Checksum;
use crate::files::message::{Message, Setting, message};
use crate::files::norms::Norms;
use crate::files::plan::linear::fused_group;
use crate::files::plan::model::{OutputShard, Plan};
use crate::files::plan::step::{Action, Adjustment, Step};
use crate::files::plan::storage::Storage;
use crate::files::stream::maxima::{Survey, larger, survey};
use crate::files::stream::pipeline::Pipeline;
use crate::files::stream::slabs::Slab;
use crate::files::stream::worker::{Maxima, Worker};
use crate::files::tensor::Tensor;
use crate::spec::{Block, Cast, Format, Losses, Overflow, Target};

pub struct Converter<'a> {
    plan: &'a Plan<'a>,
    pipeline: Pipeline<'a>,
    /// The tensors that share a tensor's scale, and their maximum once it is known.
    groups: HashMap<(&'a str, usize), Group<'a>>,
}

/// What a tensor or a slab lost, and its error.
pub type Measures = (Losses, Norms);

type Group<'a> = (Vec<&'a Step<'a>>, Option<f32>);

/// The largest magnitude that gives NVFP4 a global scale of 1: that of e2m1 times that of e4m3.
const UNIT_AMAX: f32 = 6.0 * 448.0;

/// The group that the step shares its tensor's scale with. vLLM keeps one for a fused matrix.
fn sharing<'a>(step: &Step<'a>) -> Option<(&'a str, usize)> {
    let scheme = step.scaled_by().filter(|_| !step.is_for_comfyui())?;
    let has_one = scheme.has_tensor_scale() || Storage::of(scheme) == Some(Storage::Fp8Tensor);
    fused_group(step.tensor).filter(|_| has_one)
}

impl<'a> Converter<'a> {
    pub fn new(plan: &'a Plan<'a>, pipeline: Pipeline<'a>) -> Self {
        let mut groups = HashMap::<_, (Vec<_>, _)>::new();
        for step in &plan.steps {
            if let Some(group) = sharing(step) {
                groups.entry(group).or_default().0.push(step);
            }
        }
        Self { plan, pipeline, groups }
    }

    /// Writes `shard` through to the disk at `path`, and returns what each tensor lost.
    pub fn write(&mut self, shard: &OutputShard, path: &Path) -> Result<(Vec<Measures>, Checksum)> {
        let (plan, pipeline) = (self.plan, self.pipeline);
        let (steps, shown) = (&plan.steps[shard.steps.clone()], &plan.destination.shown);
        let file = OutputFile::create(path, &shard.header, shard.size).writing(shown)?;
        let maxima = self.maxima(steps)?;
        let slabs = steps.iter().enumerate().flat_map(|(at, step)| {
            let kept = step.tensor.scaled.as_ref().filter(|_| step.action == Action::Copy);
            let scheme = step.scaled_by().or(kept.map(|scaled| scaled.scheme));
            let block = scheme.map_or(Block::new(1, 1), |scheme| scheme.block);
            pipeline.cut(step.tensor, block).slabs().map(move |slab| (at, slab))
        });
        let tiles = OpenTiles::default();
        let state = || Ok((pipeline.worker(), file.writer().writing(shown)?));
        let work = |(worker, writer): &mut (Worker<'_>, Writer<'_>), batch: Vec<(usize, Slab)>| {
            let mut found = Vec::with_capacity(batch.len());
            for &(at, slab) in &batch {
                let step = &steps[at];
                let lost = transform(worker, step, slab, &maxima[at])?;
                let stored = match step.is_for_comfyui() {
                    true => tiles.store(writer, &step.arrays, slab, &worker.quantized),
                    false => store(worker, writer, step, slab),
                };
                stored.writing(shown)?;
                let (is_quantized, divides) = (step.scheme().is_some(), !step.is_for_comfyui());
                let error = step.is_measured().then(|| worker.error(is_quantized, divides));
                let error = error.transpose().map_err(|error| explain(step, error))?;
                found.push((at, lost, error.unwrap_or_default()));
            }
            writer.flush().writing(shown)?;
            pipeline.progress.advance(batch.iter().map(|(_, slab)| slab.len()).sum());
            Ok(found)
        };
        let mut measures = vec![Measures::default(); steps.len()];
        let collect = |batch: Vec<(usize, Losses, Norms)>| {
            for (at, lost, error) in batch {
                measures[at].0 += lost;
                measures[at].1 += error;
            }
        };
        pipeline.run(pipeline.batches(slabs), state, work, collect)?;
        for (step, &(lost, _)) in steps.iter().zip(&measures) {
            plan.cast_guard().check_erasure(pipeline, step, lost)?;
        }
        Ok((measures, file.finish().writing(shown)?))
    }

    /// Each step's maxima. A fused group may reach into other shards.
    fn maxima(&mut self, steps: &[Step<'a>]) -> Result<Vec<Maxima>> {
        let needed = |step: &Step<'a>, blocks| {
            let shared = sharing(step).is_some();
            Some(Survey { tensor: step.tensor, scheme: step.scaled_by()?, blocks, shared })
        };
        let mut surveys: Vec<_> = steps.iter().filter_map(|step| needed(step, true)).collect();
        for step in steps {
            let group = sharing(step).and_then(|group| self.groups.get_mut(&group));
            if let Some((members, amax @ None)) = group {
                *amax = Some(0.0);
                let here = steps.as_ptr_range();
                let elsewhere =
                    members.iter().filter(|&&step| !here.contains(&ptr::from_ref(step)));
                surveys.extend(elsewhere.filter_map(|step| needed(step, false)));
            }
        }
        let found = survey(self.pipeline, &surveys, refuse_non_finite)?;
        for (survey, maxima) in surveys.iter().zip(&found) {
            if let Some((_, Some(amax))) = fused_group(survey.tensor)
                .filter(|_| survey.shared)
                .and_then(|g| self.groups.get_mut(&g))
            {
                *amax = larger(*amax, maxima.tensor);
            }
        }
        let mut found = found.into_iter();
        let of_step = |step: &Step<'a>| {
            let own = step.scaled_by().and_then(|_| found.next()).unwrap_or_default();
            let shared = sharing(step).and_then(|group| self.groups.get(&group)?.1);
            match (shared, step.scaled_by()) {
                _ if step.adjustment == Some(Adjustment::UnitGlobalScale) => {
                    Maxima { tensor: UNIT_AMAX, ..own }
                }
                (Some(amax), Some(scheme)) if !scheme.has_tensor_scale() => {
                    Maxima { tensor: amax, blocks: vec![amax] }
                }
                _ => Maxima { tensor: shared.unwrap_or(own.tensor), ..own },
            }
        };
        Ok(steps.iter().map(of_step).collect())
    }
}

/// Reads a slab, and leaves in the worker what is to be written.
fn transform(
    worker: &mut Worker<'_>,
    step: &Step<'_>,
    slab: Slab,
    maxima: &Maxima,
) -> Result<Losses> {
    let tensor = step.tensor;
    if let (Action::Copy, Some(scaled)) = (step.action, &tensor.scaled) {
        worker.load_quantized(tensor, scaled, slab)?;
        return Ok(Losses::default());
    }
    let read = worker.load(tensor, slab)?;
    if step.is_measured() {
        worker.keep_originals();
    }
    let policy = match step.action {
        Action::Cast(cast) | Action::Round(Target::Cast(cast), _) => cast.overflow,
        _ => None,
    };
    if read.overflowed > 0 && policy.is_none_or(|policy| policy == Overflow::Error) {
        let at = worker.values.floats().position(|value| value.abs() == f32::MAX).unwrap_or(0);
        let index = slab.start() + at as u64;
        let problem = message![
            format!("element {index}, times its scale, is beyond float32; "),
            Setting::Overflow.with("saturate"),
            ", with a format for ",
            Setting::Target,
            ", keeps the largest value"
        ];
        return Err(Error::Value { tensor: tensor.name().to_owned(), index, problem });
    }
    let strict =
        |cast: Cast| cast.overflow(policy.unwrap_or(Overflow::Error)).first_index(slab.start());
    let failed = |error| explain(step, error);
    let lost = match step.action {
        Action::Copy => Losses::default(),
        Action::Cast(cast) if cast.format == worker.values.format && policy.is_none() => {
            Losses::default()
        }
        Action::Cast(cast) => worker.cast(strict(cast)).map_err(failed)?,
        Action::Round(Target::Cast(cast), _) => worker.round_trip(strict(cast)).map_err(failed)?,
        Action::Quantize(scheme) | Action::Round(Target::Scheme(scheme), _) => {
            let channels = slab.column..slab.column + slab.shape.columns;
            let importance = step.importance.as_ref().map(|i| i.read(channels)).transpose()?;
            let mut lost =
                worker.quantize(scheme, slab, maxima, importance.as_deref()).map_err(failed)?;
            if lost.nan > 0 {
                refuse_non_finite(worker, tensor, slab)?;
            }
            if matches!(step.action, Action::Round(..)) {
                lost += worker.read_back().map_err(failed)?;
            }
            lost
        }
    };
    let back = match step.action {
        Action::Round(_, format) if format != worker.values.format => {
            let cast = Cast::to(format)
                .overflow(policy.filter(|p| p.applies_to(format)).unwrap_or(Overflow::Error));
            worker.cast(cast.first_index(slab.start()))
        }
        _ => Ok(Losses::default()),
    };
    // Every stage counts the same NaNs.
    let stages = [read, lost, back.map_err(failed)?];
    Ok(Losses {
        nan: stages.iter().map(|stage| stage.nan).max().unwrap_or(0),
        ..stages.into_iter().sum()
    })
}

fn store(
    worker: &Worker<'_>,
    writer: &mut Writer<'_>,
    step: &Step<'_>,
    slab: Slab,
) -> std::io::Result<()> {
    let (Some(scheme), [codes, scales, global @ ..]) = (step.scheme(), &step.arrays[..]) else {
        let array = &step.arrays[0];
        return writer.write(
            array,
            array.format.storage_bits(),
            slab.range(),
            &worker.values.bytes,
        );
    };
    let quantized = &worker.quantized;
    if is_in_words(scheme) {
        let tensor = (step.tensor.axes(), scheme);
        return super::words::store(writer, &step.arrays, tensor, slab, quantized);
    }
    writer.write(codes, scheme.element.bits(), slab.range(), &quantized.codes)?;
    if slab.starts_block(scheme.block) {
        let repeated = (step.adjustment == Some(Adjustment::RepeatedScale))
            .then(|| quantized.scales.repeat(slab.shape.rows as usize));
        let bytes = repeated.as_ref().unwrap_or(&quantized.scales);
        writer.write(scales, scales.format.bits(), slab.scales(scheme), bytes)?;
    }
    if let ([global], 0) = (global, slab.start()) {
        let kept = step.tensor.scaled.as_ref().filter(|_| step.action == Action::Copy);
        let value = kept
            .and_then(|scaled| scaled.outer.as_ref())
            .map_or(worker.global_scale(), |outer| outer.value);
        writer.write(global, Format::FLOAT32.bits(), 0..1, &value.to_le_bytes())?;
    }
    Ok(())
}

fn refuse_non_finite(worker: &mut Worker<'_>, tensor: &Tensor, slab: Slab) -> Result<()> {
    let found =
        worker.first_non_finite().map_err(|cause| Error::conversion(tensor.name(), cause))?;
    let (at, value) = found.unwrap_or((0, f32::NAN));
    let index = slab.start() + at;
    let problem = message![
        format!(
            "element {index} is {value} in float32, and would turn all that shares \
                 its scale into NaN; leave the tensor out with "
        ),
        Setting::Exclude,
        ", or repair it first (a cast with ",
        Setting::Overflow.with("clamp"),
        " removes infinities)"
    ];
    Err(Error::Value { tensor: tensor.name().to_owned(), index, problem })
}

/// Adds the cause and the ways out to an element that has no result.
fn explain(step: &Step<'_>, error: crate::spec::Error) -> Error {
    let tensor = step.tensor.name();
    let crate::spec::Error::NoResult { index, ref value, number, via, to } = error else {
        return Error::conversion(tensor, error);
    };
    let other = message!["choose another format, or leave the tensor out with ", Setting::Exclude];
    if number.is_nan() {
        let problem = message![format!("{error}; "), other];
        return Error::Value { tensor: tensor.to_owned(), index, problem };
    }
    let overflows = format!("overflows {to}");
    let (cause, policies) = match to.as_float() {
        _ if via.is_some() => (format!("{overflows} on the way back"), "saturate"),
        Some(float) if number < 0.0 && !float.is_signed() => {
            (format!("is negative, and {to} has no sign"), "nan")
        }
        _ if number.is_infinite() => (format!("is lost, as {to} has no infinity"), "saturate"),
        Some(float) if !float.has_nan() => (overflows, "saturate"),
        Some(_) => (overflows, "saturate, clamp, nan or ieee"),
        None => (overflows, "saturate or wrap"),
    };
    let scheme = match to.bits() <= 8 && number.is_finite() && via.is_none() {
        true => ", scale it with a scheme such as fp8-row",
        false => "",
    };
    let what = format!("element {index}, {value}, {cause}; accept that with ");
    let problem = message![what, Setting::Overflow.with(policies), scheme, ", ", other];
    Error::Value { tensor: tensor.to_owned(), index, problem }
}
