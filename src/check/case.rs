//! One operation with its input.

use std::ops::RangeInclusive;

use super::answer::STALE;
use super::inputs::pack;
use super::inputs::{Dice, awkward_blocks, boundaries};
use crate::reference;
use crate::spec::{Cast, Format, Job, Matrix, Operation, Result, Scales, Scaling, Shape, Verb};

/// An operation, with inputs built to catch mistakes.
///
/// ```
/// use narrowcast::{Device, Format, Operation, Scheme, Shape, selftest::Case};
///
/// let operation = Operation::quantize(Scheme::NVFP4, Format::BFLOAT16, Shape::new(3, 50));
/// Case::new(operation, 7)?.check(&Device::cpu())?;
/// # Ok::<(), narrowcast::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Case {
    pub(crate) operation: Operation,
    pub(crate) input: Vec<u8>,
    /// Those that the operation reads, if it does.
    pub(crate) scales: Option<(Vec<u8>, f32)>,
    counts: bool,
}

impl Case {
    /// Fills the operation's input with values on and beside rounding boundaries.
    ///
    /// For a scheme, seed 0 adds blocks that hold NaN or infinity, and seeds 0 and 1 add blocks
    /// that are zero, subnormal or huge.
    pub fn new(operation: Operation, seed: u64) -> Result<Self> {
        operation.check()?;
        if !operation.is_plain() {
            return Self::in_views(operation, seed);
        }
        let operation = operation.on_parts();
        let (len, from, mut dice) =
            (operation.elements(), operation.input_format(), Dice::new(seed));
        let codes: Vec<_> = match operation.verb {
            Verb::Convert(cast) | Verb::RoundTrip(cast) => {
                let pool =
                    boundaries(from, cast.format.part(), (len / 8).clamp(16, 1024), &mut dice);
                (0..len).map(|_| pool[dice.below(pool.len() as u64) as usize]).collect()
            }
            Verb::Dequantize(_) => (0..len).map(|_| dice.bits()).collect(),
            Verb::Quantize(s) | Verb::FakeQuantize(s) => awkward_blocks(operation, s, seed),
        };
        let mut case = Self { operation, input: pack(from, &codes), scales: None, counts: true };
        case.scales = case.supplied_scales(seed);
        Ok(case)
    }

    /// The dense case of the operation's last orientation, spread out over arrays of stale bytes.
    fn in_views(operation: Operation, seed: u64) -> Result<Self> {
        let side = operation.sides().last().unwrap_or(operation);
        let dense = Self::new(side.plain(), seed)?;
        let spread = |matrix: Matrix, dense: &[u8], bytes: u64| {
            let mut array = vec![STALE; bytes as usize];
            matrix.scatter(dense, &mut array);
            array
        };
        let input = spread(Matrix::input_of(&side), &dense.input, operation.input_bytes());
        let scales = dense.scales.map(|(scales, tensor_scale)| {
            (spread(Matrix::scales_of(&side), &scales, operation.scales_bytes()), tensor_scale)
        });
        Ok(Self { operation, input, scales, counts: true })
    }

    /// The cast, or its round trip, of values on and beside every value and tie of its target.
    /// Formats wider than 16 bits are sampled.
    pub fn every_boundary(cast: Cast, from: Format, round_trip: bool) -> Result<Self> {
        let verb = if round_trip { Operation::round_trip } else { Operation::convert };
        verb(cast, from, 0).check()?;
        let (from_part, to_part) = (from.part(), cast.format.part());
        let limit = if from_part.bits().min(to_part.bits()) <= 16 { 1 << 16 } else { 1 << 11 };
        let mut codes = boundaries(from_part, to_part, limit, &mut Dice::new(0));
        // Whole units need one kernel on a GPU, and not two.
        codes.resize(codes.len().next_multiple_of(32), 0);
        let shape = Shape::new(1, codes.len() as u64);
        let operation = verb(cast, from, 0).on_parts().piece(0, shape);
        Ok(Self { operation, input: pack(from_part, &codes), scales: None, counts: true })
    }

    /// The cast of each float32 whose bits are in `bits`.
    pub fn every_f32(cast: Cast, bits: RangeInclusive<u32>) -> Result<Self> {
        let cast = cast.first_index((*bits.start()).into());
        let input: Vec<u8> = bits.flat_map(u32::to_le_bytes).collect();
        let operation = Operation::convert(cast, Format::FLOAT32, input.len() as u64 / 4);
        operation.check().map(|()| Self { operation, input, scales: None, counts: true })
    }

    /// Has a GPU run the kernels that count no losses, as prepared operations do by default.
    pub fn uncounted(self) -> Self {
        Self { counts: false, ..self }
    }

    /// Whether a GPU runs the kernels that count losses.
    pub fn is_counted(&self) -> bool {
        self.counts
    }

    /// The scales that the operation reads, if it does: the blocks', and the tensor's.
    pub fn scales(&self) -> Option<(&[u8], f32)> {
        self.scales.as_ref().map(|(scales, tensor_scale)| (&scales[..], *tensor_scale))
    }

    /// What the case does.
    pub fn operation(&self) -> Operation {
        self.operation
    }

    /// The packed input elements.
    pub fn input(&self) -> &[u8] {
        &self.input
    }

    /// Scales to read: mostly those of real blocks and, for seeds 0 and 1, some of any bits.
    fn supplied_scales(&self, seed: u64) -> Option<(Vec<u8>, f32)> {
        let scheme = self.operation.scheme()?;
        let (mut source, mut dice) = (self.clone(), Dice::new(seed));
        if let Verb::Dequantize(_) = self.operation.verb {
            // Zero points may be supplied for blocks that they cannot be found for.
            let scaling =
                if scheme.has_zero_points() { Scaling::Supplied } else { Scaling::Dynamic };
            let operation =
                Operation::quantize(scheme.scaling(scaling), Format::FLOAT32, self.operation.shape);
            source = Self::new(operation, seed).ok()?;
        } else if scheme.scaling != Scaling::Supplied {
            return None;
        }
        let (mut scales, tensor_scale) = reference::scales(&source.job(&mut []));
        for scale in &mut scales {
            match dice.below(8) {
                0 if seed < 2 => *scale = dice.bits() >> dice.below(64),
                1 => *scale = scale.wrapping_sub(1),
                _ => {}
            }
        }
        let tensor_scale =
            if scheme.has_tensor_scale() && tensor_scale.is_nan() { 3e-39 } else { tensor_scale };
        Some((pack(scheme.scale.format(), &scales), tensor_scale))
    }

    pub(crate) fn job<'a>(&'a self, output: &'a mut [u8]) -> Job<'a> {
        let scales = self
            .scales
            .as_ref()
            .map_or(Scales::None, |(s, tensor_scale)| Scales::Read(s, *tensor_scale));
        Job { operation: self.operation, input: Some(&self.input), output, scales, complex: false }
    }
}
