//! Choosing each block's scale by its squared error, weighted by the importance of each column.
//!
//! A candidate is tried by quantizing and dequantizing with it, so its error is the real one.

use super::search::{CANDIDATES, LARGEST_CODE};
use crate::cpu::jobs::run;
use crate::cpu::simd::vectorized;
use crate::cpu::tiles::width;
use crate::spec::{
    Block, Cast, Format, Job, Quantized, Result, ScaleRecipe, ScaleRule, Scaling, Scheme, Shape,
    Values,
};

/// Every candidate is tried on whole rows of about this many elements, which stay in the cache.
const BAND: usize = 1 << 14;

/// Whether [`choose_weighted`] takes the scheme.
pub(crate) fn can_weight(scheme: Scheme) -> bool {
    let ScaleRecipe { rule, has_tensor_scale, .. } = scheme.recipe();
    let clips = scheme.element == Format::INT4 && rule == ScaleRule::Quotient && !has_tensor_scale;
    scheme.block.rows == 1 && (scheme.can_search() || clips)
}

/// A departure from a block's plain scale.
#[derive(Clone, Copy)]
enum Candidate {
    /// The scale whose code is this much greater.
    Step(i32),
    /// The scale that the block would have if its least and greatest values were this much smaller.
    Clip([f32; 2]),
}

fn candidates(scheme: Scheme) -> Vec<Candidate> {
    if scheme.can_search() {
        CANDIDATES.filter(|&step| step != 0).map(Candidate::Step).collect()
    } else if scheme.has_zero_points() {
        let ratios = (11..=16u8).rev().map(|sixteenths| f32::from(sixteenths) / 16.0);
        let pairs = ratios.clone().flat_map(|low| ratios.clone().map(move |high| [low, high]));
        pairs.skip(1).map(Candidate::Clip).collect()
    } else {
        (40..64u8).rev().map(|ratio| Candidate::Clip([f32::from(ratio) / 64.0; 2])).collect()
    }
}

/// Gives `quantized` the best scales for `values`, and a scheme that takes them as supplied.
///
/// A tie goes to the plain scale, and then to the earlier candidate. If a value is not finite,
/// nothing is chosen, so that quantizing reports it as usual.
pub(crate) fn choose_weighted(
    values: Values<'_>,
    importance: &[f32],
    quantized: &mut Quantized,
) -> Result<()> {
    quantized.scheme = quantized.scheme.search(false);
    if values.len == 0 || run(Job::quantize(values, quantized)?)?.nan > 0 {
        return Ok(());
    }
    quantized.scheme = quantized.scheme.scaling(Scaling::Supplied);
    let mut floats = vec![0.0f32; values.len as usize];
    run(Job::convert(Cast::to(Format::FLOAT32), values, &mut floats)?)?;
    let Quantized { scheme, shape, tensor_scale, .. } = *quantized;
    let (columns, scale_width) = (shape.columns as usize, width(scheme.scale.format()));
    let (rows, candidates) = ((BAND / columns).max(1), candidates(scheme));
    let band_bytes = rows * scheme.scales_shape(shape).columns as usize * scale_width;
    let importance: Vec<f64> = importance.iter().copied().map(f64::from).collect();
    for (values, best) in floats.chunks(rows * columns).zip(quantized.scales.chunks_mut(band_bytes))
    {
        let mut band = Band::new(scheme, tensor_scale, values, &importance, best);
        let mut least = band.errors()?.to_vec();
        for &candidate in &candidates {
            band.propose(candidate)?;
            band.errors()?;
            let scales = best.chunks_mut(scale_width).zip(band.trial.scales.chunks(scale_width));
            for ((least, &error), (best, scale)) in least.iter_mut().zip(&band.errors).zip(scales) {
                if error < *least {
                    *least = error;
                    best.copy_from_slice(scale);
                }
            }
        }
    }
    Ok(())
}

/// Some rows, and the scales that are being tried on them.
struct Band<'a> {
    values: &'a [f32],
    importance: &'a [f64],
    /// The number of columns in a block.
    group: usize,
    plain: Vec<u8>,
    /// Each block's least and greatest value, once a candidate has needed them.
    ranges: Vec<[f32; 2]>,
    trial: Quantized,
    rounded: Vec<f32>,
    errors: Vec<f64>,
}

impl<'a> Band<'a> {
    fn new(
        scheme: Scheme,
        tensor_scale: f32,
        values: &'a [f32],
        importance: &'a [f64],
        plain: &[u8],
    ) -> Self {
        let shape = Shape::new((values.len() / importance.len()) as u64, importance.len() as u64);
        let codes = vec![0; scheme.element.bytes_for(shape.elements()) as usize];
        Self {
            values,
            importance,
            group: scheme.block.columns.min(shape.columns) as usize,
            plain: plain.to_vec(),
            ranges: Vec::new(),
            trial: Quantized { scheme, shape, codes, scales: plain.to_vec(), tensor_scale },
            rounded: vec![0.0; values.len()],
            errors: vec![0.0; scheme.scales_shape(shape).elements() as usize],
        }
    }

    /// Makes `candidate` the scale of every block.
    fn propose(&mut self, candidate: Candidate) -> Result<()> {
        match candidate {
            Candidate::Step(step) => {
                for (scale, &plain) in self.trial.scales.iter_mut().zip(&self.plain) {
                    *scale = (i32::from(plain) + step).clamp(1, LARGEST_CODE) as u8;
                }
                Ok(())
            }
            Candidate::Clip(ratios) => self.clip(ratios),
        }
    }

    /// A scale depends only on its block's range, so the plain rule is run on blocks of two values.
    fn clip(&mut self, [low, high]: [f32; 2]) -> Result<()> {
        if self.ranges.is_empty() {
            let rows = self.values.chunks(self.importance.len());
            let widen = |[min, max]: [f32; 2], &value: &f32| [min.min(value), max.max(value)];
            let blocks = rows.flat_map(|row| row.chunks(self.group));
            self.ranges.extend(blocks.map(|block| block.iter().fold([0.0; 2], widen)));
        }
        let ends: Vec<_> = self.ranges.iter().map(|[min, max]| [min * low, max * high]).collect();
        let Quantized { scheme, scales, .. } = &mut self.trial;
        let mut pairs = Quantized {
            scheme: scheme.block(Block::new(1, 2)).scaling(Scaling::Dynamic),
            shape: Shape::new(1, 2 * ends.len() as u64),
            codes: &mut vec![0; ends.len()][..],
            scales: &mut scales[..],
            tensor_scale: 1.0,
        };
        run(Job::quantize(ends.as_flattened(), &mut pairs)?).map(drop)
    }

    /// Each block's weighted squared error under the scales being tried.
    fn errors(&mut self) -> Result<&[f64]> {
        run(Job::quantize(self.values, &mut self.trial)?)?;
        run(Job::dequantize(&self.trial, &mut self.rounded)?)?;
        let (columns, group, importance) = (self.importance.len(), self.group, self.importance);
        let rows = self.values.chunks(columns).zip(self.rounded.chunks(columns));
        let errors = self.errors.chunks_mut(columns.div_ceil(group));
        vectorized! {
            for ((values, rounded), errors) in rows.zip(errors) {
                let blocks = values.chunks(group).zip(rounded.chunks(group));
                for (((values, rounded), importance), error) in
                    blocks.zip(importance.chunks(group)).zip(errors)
                {
                    *error = weighted_error(values, rounded, importance);
                }
            }
        }
        Ok(&self.errors)
    }
}

/// No term leaves float64's range, and the order of the sum is the same on every instruction set.
#[inline(always)]
fn weighted_error(values: &[f32], rounded: &[f32], importance: &[f64]) -> f64 {
    let mut sums = [0.0; 8];
    let mut add = |values: &[f32], rounded: &[f32], importance: &[f64]| {
        for (((sum, &value), &rounded), importance) in
            sums.iter_mut().zip(values).zip(rounded).zip(importance)
        {
            let error = f64::from(value) - f64::from(rounded);
            *sum += error * error * importance;
        }
    };
    let (values, rounded, importance) =
        (values.as_chunks::<8>(), rounded.as_chunks::<8>(), importance.as_chunks::<8>());
    for ((values, rounded), importance) in values.0.iter().zip(rounded.0).zip(importance.0) {
        add(values, rounded, importance);
    }
    add(values.1, rounded.1, importance.1);
    let [a, b, c, d, e, f, g, h] = sums;
    ((a + e) + (c + g)) + ((b + f) + (d + h))
}
