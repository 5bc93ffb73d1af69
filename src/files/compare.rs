//! The error of one checkpoint against another, tensor by tensor.

use std::collections::{HashMap, HashSet};

use super::array::Kind;
use super::checkpoint::Checkpoint;
use super::error::{Error, Result};
use super::message::{Message, Setting, message};
use super::norms::Difference;
use super::plan::options::Patterns;
use super::stream::pipeline::{Pipeline, Progress};
use super::stream::slabs::Slab;
use super::stream::worker::Worker;
use super::tensor::Tensor;
use crate::run::Device;
use crate::spec::Block;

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
