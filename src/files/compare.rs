//! The error of one checkpoint against another, tensor by tensor.

use std::collections::{HashMap, HashSet};

use super::array::Kind;
use super::checkpoint::Checkpoint;
use super::error::{Error, Result};
use super::message::{Message, Setting, message};
use super::norms::Norms;
use super::plan::options::Patterns;
use super::stream::pipeline::{Pipeline, Progress};
use super::stream::slabs::Slab;
use super::stream::worker::Worker;
use super::tensor::Tensor;
use crate::run::Device;
use crate::spec::Block;

/// How far some values are from the originals. A complex number's parts count separately.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Difference {
    /// How many values were compared.
    pub values: u64,
    /// How many differ. NaN equals NaN, and -0 equals 0.
    pub differing: u64,
    /// How many of those are NaN or infinite on a side. The errors leave them out.
    pub non_finite: u64,
    /// The largest absolute error.
    pub largest: f64,
    pub(super) norms: Norms,
}

impl Difference {
    /// The root of the mean squared error.
    pub fn rms(&self) -> f64 {
        self.norms.error / (self.values.max(1) as f64).sqrt()
    }

    /// The RMS error over the RMS of the originals.
    pub fn relative_rms(&self) -> f64 {
        self.norms.relative_rms()
    }

    pub(super) fn between(originals: &[f64], others: &[f64]) -> Self {
        // Separate sums don't wait for each other, and the compiler turns them into vectors.
        const LANES: usize = 8;
        let (mut error, mut original, mut largest) = ([0.0; LANES], [0.0; LANES], [0.0; LANES]);
        let (mut differing, mut non_finite) = (0, 0);
        for (originals, others) in originals.chunks(LANES).zip(others.chunks(LANES)) {
            for (lane, (&a, &b)) in originals.iter().zip(others).enumerate() {
                let (finite, differs) =
                    (a.is_finite() & b.is_finite(), (a != b) & !(a.is_nan() & b.is_nan()));
                let (a, gap) = if finite { (a, (a - b).abs()) } else { (0.0, 0.0) };
                error[lane] += gap * gap;
                original[lane] += a * a;
                largest[lane] = if gap > largest[lane] { gap } else { largest[lane] };
                differing += u64::from(differs);
                non_finite += u64::from(differs & !finite);
            }
        }
        let largest = largest.into_iter().fold(0.0, f64::max);
        let finite = originals.iter().zip(others).filter(|(a, b)| a.is_finite() && b.is_finite());
        let gaps = finite.clone().map(|(a, b)| a - b);
        Self {
            values: originals.len() as u64,
            differing,
            non_finite,
            largest,
            norms: Norms {
                error: if largest == 0.0 { 0.0 } else { norm(error.iter().sum(), gaps) },
                original: norm(original.iter().sum(), finite.map(|(&a, _)| a)),
            },
        }
    }
}

/// The root of `squares`, their sum for `values`, which are gone through if it is out of range.
fn norm(squares: f64, values: impl Iterator<Item = f64>) -> f64 {
    match squares.is_normal() {
        true => squares.sqrt(),
        false => values.filter(|&value| value != 0.0).fold(0.0, f64::hypot),
    }
}

impl std::ops::AddAssign for Difference {
    fn add_assign(&mut self, other: Self) {
        self.values += other.values;
        self.differing += other.differing;
        self.non_finite += other.non_finite;
        self.largest = self.largest.max(other.largest);
        self.norms += other.norms;
    }
}

/// A tensor of either checkpoint, with its namesake in the other.
#[derive(Debug)]
#[non_exhaustive]
pub struct Comparison<'a> {
    /// The tensor in the first checkpoint, if it has one.
    pub original: Option<&'a Tensor>,
    /// The tensor in the second.
    pub other: Option<&'a Tensor>,
    /// `None` if either is missing, or their shapes differ.
    pub difference: Option<Difference>,
}

/// Compares the values of the tensors that have the same name, quantized or not, on the CPU.
///
/// The one tensor of an npy or raw file matches the other side's one tensor, whatever its name.
/// Fails if nothing can be compared.
pub fn compare<'a>(
    original: &'a Checkpoint,
    other: &'a Checkpoint,
    patterns: &Patterns,
    progress: &dyn Progress,
) -> Result<Vec<Comparison<'a>>> {
    let mut rows = pair_up(original, other, patterns)?;
    let any_raw = original.kind == Kind::Raw || other.kind == Kind::Raw;
    let matching = |(at, row): (usize, &Comparison<'a>)| {
        let (a, b) = row.original.zip(row.other)?;
        let same_shape = a.axes() == b.axes() || (any_raw && a.elements() == b.elements());
        (same_shape && a.format().is_complex() == b.format().is_complex()).then_some((at, a, b))
    };
    let pairs: Vec<_> = rows.iter().enumerate().filter_map(matching).collect();
    if pairs.is_empty() {
        let (a, b) = (original.path.display(), other.path.display());
        let describe = |tensor: &Tensor| format!("{} {:?}", tensor.stored_as(), tensor.axes());
        let why = match rows.iter().find_map(|row| row.original.zip(row.other)) {
            Some((x, y)) => {
                format!("{} is {}, against {}", x.name(), describe(x), describe(y)).into()
            }
            None if original.kind.is_array() || other.kind.is_array() => {
                message!["they have no tensor of the same name; pick one with ", Setting::Include]
            }
            None => "they have no tensor of the same name".into(),
        };
        return Err(Error::refused(message![format!("cannot compare {a} with {b}: "), why]));
    }
    pairs.iter().for_each(|&(at, ..)| rows[at].difference = Some(Difference::default()));
    progress.begin(pairs.iter().map(|(_, a, _)| a.elements()).sum());

    let device = Device::cpu();
    let pipelines = [original, other].map(|side| Pipeline::new(side, &device, progress));
    let slabs = pairs.iter().flat_map(|&(at, a, b)| {
        // A raw file has no rows, and a transposed tensor wants large slabs.
        let leads = if original.kind == Kind::Raw || b.is_transposed() { b } else { a };
        pipelines[0].cut(leads, Block::new(1, 1)).slabs().map(move |slab| ((at, a, b), slab))
    });
    type Side<'a> = (Worker<'a>, Vec<f64>);
    let work =
        |[left, right]: &mut [Side<'_>; 2], (at, a, b): (usize, &Tensor, &Tensor), slab: Slab| {
            left.0.numbers(a, slab, &mut left.1)?;
            right.0.numbers(b, slab, &mut right.1)?;
            let mut difference = Difference::between(&left.1, &right.1);
            // Neighbouring 64-bit integers can be one float64.
            if a.format() == b.format() && a.format().as_integer().is_some_and(|i| i.bits() == 64) {
                let pairs = left.0.values.bytes.chunks(8).zip(right.0.values.bytes.chunks(8));
                difference.differing = pairs.filter(|(a, b)| a != b).count() as u64;
            }
            progress.advance(slab.len());
            Ok((at, difference))
        };
    let state = || pipelines.map(|pipeline| (pipeline.worker(), Vec::new()));
    pipelines[0].each(slabs, state, work, |(at, found)| {
        *rows[at].difference.get_or_insert_default() += found
    })?;
    Ok(rows)
}

fn pair_up<'a>(
    original: &'a Checkpoint,
    other: &'a Checkpoint,
    patterns: &Patterns,
) -> Result<Vec<Comparison<'a>>> {
    let row = |original, other| Comparison { original, other, difference: None };
    let picked = |side: &'a Checkpoint, patterns: &Patterns| {
        patterns.filter(side.tensors.iter().collect(), |tensor: &&Tensor| tensor.name())
    };
    if original.kind.is_array() || other.kind.is_array() {
        // The patterns choose from the side that has names.
        let all = &Patterns::default();
        let (left, right) = if other.kind.is_array() { (patterns, all) } else { (all, patterns) };
        if let (&[(a, _)], &[(b, _)]) = (&picked(original, left)?[..], &picked(other, right)?[..]) {
            return Ok(vec![row(Some(a), Some(b))]);
        }
    }
    let others: HashMap<_, _> =
        other.tensors.iter().map(|tensor| (tensor.name(), tensor)).collect();
    let names: HashSet<_> = original.tensors.iter().map(Tensor::name).collect();
    let shared =
        original.tensors.iter().map(|a| (a.name(), row(Some(a), others.get(a.name()).copied())));
    let added = other.tensors.iter().filter(|b| !names.contains(b.name()));
    let rows: Vec<_> = shared.chain(added.map(|b| (b.name(), row(None, Some(b))))).collect();
    let rows = patterns.filter(rows, |(name, _)| name)?;
    Ok(rows.into_iter().map(|((_, row), _)| row).collect())
}
