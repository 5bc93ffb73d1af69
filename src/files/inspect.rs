//! Each tensor's range, and what candidate targets would make of it.

use std::collections::BTreeMap;

use super::checkpoint::Checkpoint;
use super::error::{Error, Result};
use super::message::{Message, Setting, message};
use super::norms::Difference;
use super::plan::options::{Patterns, Pick};
use super::plan::search::searches;
use super::stream::maxima::{Survey, survey};
use super::stream::pipeline::{Pipeline, Progress};
use super::stream::slabs::Slab;
use super::stream::worker::{Maxima, Worker};
use super::tensor::Tensor;
use crate::run::Device;
use crate::spec::{Block, Cast, Format, Losses, Overflow, Target};

/// Where some values lie. A complex number's parts count separately.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Range {
    /// The least and the greatest finite value, if there is one.
    pub extremes: Option<(f64, f64)>,
    /// The least finite magnitude above zero, if there is one.
    pub smallest: Option<f64>,
    /// How many values are zero.
    pub zeros: u64,
    /// How many are NaN.
    pub nan: u64,
    /// How many are infinite.
    pub infinite: u64,
    /// For each `e`, how many magnitudes are at least 2^e and under 2^(e + 1). The subnormals of
    /// float64 count under -1023.
    pub exponents: BTreeMap<i32, u64>,
}

impl Range {
    fn of(values: &[f64]) -> Self {
        // Neighbours often share an exponent, and would wait for each other in a single table.
        let mut counts = [[0u32; 2048]; 2];
        let (mut least, mut greatest, mut smallest) =
            (f64::INFINITY, f64::NEG_INFINITY, f64::INFINITY);
        let mut range = Self::default();
        for (at, &value) in values.iter().enumerate() {
            if value.is_finite() && value != 0.0 {
                counts[at % 2][(value.to_bits() >> 52) as usize % 2048] += 1;
                least = if value < least { value } else { least };
                greatest = if value > greatest { value } else { greatest };
                smallest = if value.abs() < smallest { value.abs() } else { smallest };
            } else {
                range.zeros += u64::from(value == 0.0);
                range.nan += u64::from(value.is_nan());
                range.infinite += u64::from(value.is_infinite());
            }
        }
        let field = |value: f64| (value.abs().to_bits() >> 52) as usize;
        if smallest.is_finite() {
            let fields = field(smallest)..=field(least).max(field(greatest));
            let counted =
                fields.map(|at| (at as i32 - 1023, u64::from(counts[0][at] + counts[1][at])));
            range.exponents = counted.filter(|&(_, count)| count > 0).collect();
            range.smallest = Some(smallest);
        }
        if range.zeros > 0 {
            (least, greatest) = (least.min(0.0), greatest.max(0.0));
        }
        Self { extremes: (least <= greatest).then_some((least, greatest)), ..range }
    }
}

impl std::ops::AddAssign<&Range> for Range {
    fn add_assign(&mut self, other: &Self) {
        let extremes = self.extremes.into_iter().chain(other.extremes);
        self.extremes = extremes.reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)));
        self.smallest = self.smallest.into_iter().chain(other.smallest).reduce(f64::min);
        self.zeros += other.zeros;
        self.nan += other.nan;
        self.infinite += other.infinite;
        for (&exponent, count) in &other.exponents {
            *self.exponents.entry(exponent).or_default() += count;
        }
    }
}

/// What a target would make of some values.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Trial {
    /// The error. Under a cast with no overflow policy, values out of range saturate.
    pub difference: Difference,
    /// How many values would overflow, become zero or be NaN.
    pub losses: Losses,
}

impl std::ops::AddAssign for Trial {
    fn add_assign(&mut self, other: Self) {
        self.difference += other.difference;
        self.losses += other.losses;
    }
}

/// What [`inspect`] finds in a tensor.
#[derive(Debug)]
#[non_exhaustive]
pub struct Inspection<'a> {
    /// The tensor.
    pub tensor: &'a Tensor,
    /// Where its values lie.
    pub range: Range,
    /// One for each target, or none if they are not tried on this tensor.
    pub trials: Vec<Trial>,
}

enum Finding {
    Range(Range),
    Trial(usize, Trial),
}

/// Finds each tensor's range and, on the CPU, tries each of `targets` on those that a cast would
/// take: floats, complex tensors under complex targets, and any that is named exactly.
///
/// Fails if a scheme is invalid, or if there are targets and no tensor to try them on.
pub fn inspect<'a>(
    input: &'a Checkpoint,
    targets: &[Target],
    patterns: &Patterns,
    progress: &dyn Progress,
) -> Result<Vec<Inspection<'a>>> {
    for target in targets {
        if let Target::Scheme(scheme) = target {
            scheme.check().map_err(|error| Error::usage(error.to_string()))?;
        }
    }
    let picked =
        patterns.filter(input.tensors.iter().collect(), |tensor: &&Tensor| tensor.name())?;
    let is_complex = |target: &Target| matches!(target, Target::Cast(c) if c.format.is_complex());
    let blank = |(tensor, pick): (&'a Tensor, Pick)| {
        let is_tried = tensor.holds_floats()
            || pick == Pick::Named
            || input.kind.is_array()
            || (tensor.format().is_complex() && targets.iter().all(is_complex));
        let trials = vec![Trial::default(); if is_tried { targets.len() } else { 0 }];
        Inspection { tensor, range: Range::default(), trials }
    };
    let mut found: Vec<_> = picked.into_iter().map(blank).collect();
    let (tensors, trials): (Vec<_>, Vec<_>) =
        found.iter().map(|row| (row.tensor, row.trials.len())).unzip();
    if !targets.is_empty() && !trials.contains(&targets.len()) {
        let why = message![
            Setting::Target,
            " is tried on floats, and on other tensors if ",
            Setting::Include,
            " names them exactly"
        ];
        return Err(Error::NothingSelected { why });
    }
    let elements = |row: &Inspection<'_>| row.tensor.elements() * (1 + row.trials.len() as u64);
    progress.begin(found.iter().map(elements).sum());
    let device = Device::cpu();
    let pipeline = Pipeline::new(input, &device, progress);
    let mut maxima = Vec::new();
    for &target in targets {
        let Target::Scheme(scheme) = target else {
            maxima.push(Vec::new());
            continue;
        };
        let tried = found.iter().filter(|row| !row.trials.is_empty());
        let surveys: Vec<_> = tried
            .map(|row| Survey { tensor: row.tensor, scheme, blocks: true, shared: false })
            .collect();
        let mut surveyed = survey(pipeline, &surveys, |_, _, _| Ok(()))?.into_iter();
        let of_tensor =
            |&count: &usize| (count > 0).then(|| surveyed.next()).flatten().unwrap_or_default();
        maxima.push(trials.iter().map(of_tensor).collect());
    }

    // Each target cuts a tensor in its own way, and finds it in the system's cache.
    let passes = trials.iter().enumerate().flat_map(|(at, &count)| {
        std::iter::once(None).chain((0..count).map(Some)).map(move |target| (at, target))
    });
    let slabs = passes.flat_map(|(at, target)| {
        let block = match target.map(|target| targets[target]) {
            Some(Target::Scheme(scheme)) => scheme.block,
            _ => Block::new(1, 1),
        };
        pipeline.cut(tensors[at], block).slabs().map(move |slab| ((at, target), slab))
    });
    type State<'a> = (Worker<'a>, Vec<f64>, Vec<f64>);
    let work = |(worker, before, after): &mut State<'_>,
                (at, target): (usize, Option<usize>),
                slab: Slab| {
        worker.numbers(tensors[at], slab, before)?;
        progress.advance(slab.len());
        let Some(target) = target else { return Ok((at, Finding::Range(Range::of(before)))) };
        let losses = attempt(worker, targets[target], slab, maxima[target].get(at), before)
            .and_then(|losses| worker.widen(after).map(|()| losses))
            .map_err(|cause| Error::conversion(tensors[at].name(), cause))?;
        Ok((
            at,
            Finding::Trial(
                target,
                Trial { difference: Difference::between(before, after), losses },
            ),
        ))
    };
    let collect = |(at, finding): (usize, Finding)| match finding {
        Finding::Range(range) => found[at].range += &range,
        Finding::Trial(target, trial) => found[at].trials[target] += trial,
    };
    pipeline.each(slabs, || (pipeline.worker(), Vec::new(), Vec::new()), work, collect)?;
    Ok(found)
}

/// Rounds the worker's values, which are `numbers`, to `target`.
fn attempt(
    worker: &mut Worker<'_>,
    target: Target,
    slab: Slab,
    maxima: Option<&Maxima>,
    numbers: &[f64],
) -> crate::spec::Result<Losses> {
    let cast = match target {
        Target::Cast(cast) => cast,
        Target::Scheme(scheme) => {
            let scheme = scheme.search(searches(scheme));
            let losses =
                worker.quantize(scheme, slab, maxima.unwrap_or(&Maxima::default()), None)?;
            return worker.read_back().map(|_| losses);
        }
    };
    let policy =
        cast.overflow.filter(|&policy| policy != Overflow::Error).unwrap_or(Overflow::Saturate);
    let format = if worker.values.format.is_complex() { cast.format } else { cast.format.part() };
    let cast = Cast { format, ..cast }.overflow(policy).first_index(slab.start());
    match worker.cast(cast) {
        // What has no value in the target is tried as zero, so that the rest is still measured.
        Err(crate::spec::Error::NoResult { .. }) => {
            let lost = numbers.iter().filter(|number| !number.is_finite()).count() as u64;
            let nan = numbers.iter().filter(|number| number.is_nan()).count() as u64;
            let finite =
                numbers.iter().map(|&number| if number.is_finite() { number } else { 0.0 });
            worker.values.bytes = finite.flat_map(f64::to_le_bytes).collect();
            worker.values.format = Format::FLOAT64;
            Ok(worker.cast(cast)? + Losses { overflowed: lost - nan, nan, ..Losses::default() })
        }
        result => result,
    }
}
