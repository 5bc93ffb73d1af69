//! Inputs on and beside the values and ties of a format, and awkward blocks for a scheme.

use crate::cpu;
use crate::reference::{self, Exact};
use crate::spec::{
    Block, Cast, Format, Job, Key, Operation, Overflow, Rounding, Scales, Scheme, Shape, packing,
};

/// A seeded stream of random numbers.
pub(crate) struct Dice(Key, u32);

impl Dice {
    pub fn new(seed: u64) -> Self {
        Self(Key::new(seed), 0)
    }

    pub fn bits(&mut self) -> u64 {
        self.1 = self.1.wrapping_add(1);
        u64::from(self.0.pair(self.1, 0)) << 32 | u64::from(self.0.pair(self.1, 1))
    }

    pub fn below(&mut self, limit: u64) -> u64 {
        self.bits() % limit
    }
}

pub(super) fn pack(format: Format, codes: &[u64]) -> Vec<u8> {
    let mut bytes = vec![0; format.bytes_for(codes.len() as u64) as usize];
    let mask = u64::MAX >> (64 - format.storage_bits());
    for (at, code) in (0..).zip(codes) {
        packing::append(&mut bytes, format.storage_bits(), at, code & mask);
    }
    bytes
}

/// All of a real format's codes if it has at most `limit`. Otherwise about that many: those around
/// the ends of its range and each power of two, and random ones.
fn codes_of(format: Format, limit: u64, dice: &mut Dice) -> Vec<u64> {
    let all_ones = u64::MAX >> (64 - format.bits());
    if all_ones < limit {
        return (0..=all_ones).collect();
    }
    let top = format.as_float().map_or(all_ones >> 1, |float| float.largest_code());
    let landmarks = (0..format.bits()).map(|bit| 1 << bit).chain([top, top + 1]);
    let beside = landmarks.flat_map(|code: u64| [code - 1, code, code + 1]);
    let mut codes: Vec<_> = beside.flat_map(|code| [code, code ^ !(all_ones >> 1)]).collect();
    codes.extend((0..limit).map(|n| dice.bits() >> (n % 2 * dice.below(64))));
    codes.into_iter().map(|code| code & all_ones).collect()
}

/// The code of `from` that is `steps` codes from `value`, cut toward zero.
fn near(from: Format, value: Exact, steps: i64) -> u64 {
    let cut = Cast::to(from).rounding(Rounding::TowardZero).overflow(Overflow::Saturate);
    reference::encode(cut, value, 0).code.wrapping_add_signed(steps)
}

/// The value of `code`, moved `halves` half steps away from zero.
fn stepped(format: Format, code: u64, halves: u128) -> Exact {
    match Exact::decode(format, code) {
        Exact::Finite { negative, significand, exponent } => Exact::Finite {
            negative,
            significand: 2 * significand + halves,
            exponent: exponent - 1,
        },
        special => special,
    }
}

/// Codes of `from` on and beside the values and ties of `to`: all of them, where `to` has at most
/// `limit` codes. The source's own landmarks follow.
pub(super) fn boundaries(from: Format, to: Format, limit: u64, dice: &mut Dice) -> Vec<u64> {
    let mut codes = Vec::new();
    if u64::MAX >> (64 - from.bits()) >= limit {
        for code in codes_of(to, limit, dice) {
            for value in [stepped(to, code, 0), stepped(to, code, 1)] {
                let on = near(from, value, 0);
                codes.extend([on.wrapping_sub(1), on, on.wrapping_add(1)]);
            }
        }
    }
    codes.extend(codes_of(from, limit.max(256), dice));
    codes
}

/// A tensor whose quotients fall on and beside the element's values and ties.
///
/// Seed 0 adds blocks that hold NaN or infinity, and seeds 0 and 1 blocks that are zero, subnormal
/// or huge. Other seeds keep all blocks within a few binades, as real tensors do.
pub(super) fn awkward_blocks(operation: Operation, scheme: Scheme, seed: u64) -> Vec<u64> {
    let (format, shape, mut dice) = (operation.values, operation.shape, Dice::new(seed));
    let base = 116 + dice.below(14);
    let maxima: Vec<u64> = (0..scheme.scales_shape(shape).elements())
        .map(|block| {
            let mantissa = [0, 0x60_0000, 0x40_0000, 0x7F_FFFF].get(dice.below(12) as usize);
            let mantissa = mantissa.copied().unwrap_or(dice.below(1 << 23));
            let bits = match (seed, dice.below(16)) {
                (0, 0) => 0x7FC0_0000,
                (0, _) if block == 0 => 0x7FC0_0000,
                (0, 1) => 0x7F80_0000,
                (0 | 1, 2) => 0,
                (0 | 1, 3) => mantissa >> dice.below(23),
                (0 | 1, 4) => dice.below(24) << 23 | mantissa,
                (0 | 1, 5) => (254 - dice.below(3)) << 23 | mantissa,
                (0 | 1, 6..10) => dice.below(255) << 23 | mantissa,
                _ => (base + dice.below(7)) << 23 | mantissa,
            };
            near(format, Exact::decode(Format::FLOAT32, bits), 0)
        })
        .collect();

    let divisors = divisors(scheme, format, &maxima);

    // The CPU kernels round the products, as the reference would take longer than a compile.
    let quotients: Vec<f64> = (0..2 << scheme.element.bits())
        .map(|halves: u64| stepped(scheme.element, halves / 2, (halves % 2).into()).to_f64())
        .collect();
    let blocks: Vec<_> =
        (0..shape.elements()).map(|at| operation.grid().block_of(at) as usize).collect();
    let product = |&block: &usize| match quotients[dice.below(quotients.len() as u64) as usize]
        * divisors[block]
    {
        product if product.is_nan() => 0.0,
        product => product,
    };
    let products: Vec<f64> = blocks.iter().map(product).collect();
    let cut = Cast::to(format).rounding(Rounding::TowardZero).overflow(Overflow::Saturate);
    let mut cut_products = vec![0u8; operation.input_bytes() as usize];
    Job::convert(cut, &products, &mut cut_products)
        .and_then(cpu::run)
        .expect("every number has a code");

    // Each block's largest value goes in one place, so that a kernel that skips any place is caught.
    let (mut holder, mut seen) = (vec![0; maxima.len()], vec![0; maxima.len()]);
    let float = format.as_float().expect("a scheme takes floats");
    let size =
        |code: u64| if float.is_nan(code) { u64::MAX } else { code & float.magnitude_mask() };
    let zeros = [false, true]
        .map(|negative| near(format, Exact::Finite { negative, significand: 0, exponent: 0 }, 0));
    let mut codes: Vec<_> = (0..)
        .zip(blocks)
        .map(|(at, block): (u64, usize)| {
            // A large block's largest value is in the tensor's first half under seed 2, and in its
            // second under seed 3, as a different kernel may take each.
            let is_barred = matches!((seed, 2 * at < shape.elements()), (2, false) | (3, true));
            seen[block] += u64::from(!is_barred);
            if seen[block] == 0 || (!is_barred && dice.below(seen[block]) == 0) {
                holder[block] = at as usize;
            }
            let code = match dice.below(8) {
                0 => dice.bits(),
                _ => (packing::read(&cut_products, format.storage_bits(), at) + dice.below(4))
                    .wrapping_sub(1),
            };
            let within = size(code) < size(maxima[block]).min(float.largest_code() + 1);
            if within { code } else { zeros[at as usize % 2] }
        })
        .collect();
    for (at, amax) in holder.into_iter().zip(maxima) {
        codes[at] = amax | if amax == 0 { 0 } else { dice.bits() & float.sign_bit() };
    }
    codes
}

/// What each block is divided by, given the codes of the blocks' largest magnitudes.
fn divisors(scheme: Scheme, format: Format, maxima: &[u64]) -> Vec<f64> {
    let (one_each, shape) = (scheme.block(Block::new(1, 1)), Shape::new(1, maxima.len() as u64));
    let (operation, input) = (Operation::quantize(one_each, format, shape), pack(format, maxima));
    let job = Job {
        operation,
        input: Some(&input),
        output: &mut [],
        scales: Scales::None,
        complex: false,
    };
    let (scales, tensor_scale) = reference::scales(&job);
    scales.into_iter().map(|scale| reference::divisor(scheme, scale, tensor_scale).into()).collect()
}
