//! Random operations, each of which a seed names.

use crate::check::{Case, Dice};
use crate::spec::{
    Block, Cast, FloatFormat, Format, MxRule, Operation, Overflow, Result, Rounding, Scale,
    Scaling, Scheme, Shape, Specials,
};

/// Any valid operation, from a seed: a cast between any kinds of format, or a scheme's verb.
///
/// A seed gives the same operation on every machine, within one version of this crate.
pub fn random_operation(seed: u64) -> Operation {
    let dice = &mut Dice::new(seed);
    let draw = pick(dice, &[any_cast as fn(&mut Dice) -> Operation, any_scaled]);
    loop {
        // Some draws have no meaning, such as wrapping a float, or an MX scale for integers.
        let operation = draw(dice);
        if operation.check().is_ok() {
            return operation;
        }
    }
}

/// The seed's [operation](random_operation) on wild and tame inputs, counted and not.
///
/// ```
/// for case in narrowcast::selftest::random_cases(7) {
///     case?.check(&narrowcast::Device::cpu())?;
/// }
/// # Ok::<(), narrowcast::Error>(())
/// ```
pub fn random_cases(seed: u64) -> impl Iterator<Item = Result<Case>> {
    let operation = random_operation(seed);
    [0, 1, seed.max(2)].into_iter().flat_map(move |inputs| {
        let case = move || Case::new(operation, inputs);
        [case(), case().map(Case::uncounted)]
    })
}

fn pick<T: Copy>(dice: &mut Dice, choices: &[T]) -> T {
    choices[dice.below(choices.len() as u64) as usize]
}

/// A float of up to these many bits in each field, at times with an unusual bias.
fn any_custom(dice: &mut Dice, exponent_bits: u64, mantissa_bits: u64) -> Format {
    loop {
        let (exponent, mantissa) = (1 + dice.below(exponent_bits), dice.below(mantissa_bits + 1));
        let specials = pick(dice, &[Specials::Ieee, Specials::Fn, Specials::Fnuz, Specials::None]);
        let bias = (dice.below(4) == 0).then(|| dice.below(300) as i32 - 150);
        if let Ok(float) = FloatFormat::new(exponent as u32, mantissa as u32, specials, bias) {
            return float.into();
        }
    }
}

/// Float32 and float64 come often, as each is the main source of a family of kernels.
fn any_format(dice: &mut Dice) -> Format {
    match dice.below(8) {
        0 => Format::FLOAT32,
        1 => Format::FLOAT64,
        2 => any_custom(dice, 8, 12),
        3 => any_custom(dice, 11, 52),
        _ => pick(dice, Format::ALL),
    }
}

fn any_rounding(dice: &mut Dice) -> Rounding {
    if dice.below(3) == 0 { Rounding::NearestEven } else { pick(dice, Rounding::ALL) }
}

/// Indices of either parity, and just under those where a half of the index wraps.
fn any_first_index(dice: &mut Dice) -> u64 {
    pick(dice, &[0, 0, 0, 7, 16, 32, (1 << 32) - 64, (1 << 33) - 1001, u64::MAX - 99])
}

fn any_cast(dice: &mut Dice) -> Operation {
    let (from, complex) =
        (any_format(dice), [Format::COMPLEX32, Format::COMPLEX64, Format::COMPLEX128]);
    let to = if from.is_complex() { pick(dice, &complex) } else { any_format(dice) };
    let mut cast = Cast::to(to).rounding(any_rounding(dice));
    if dice.below(3) > 0 {
        cast = cast.overflow(pick(dice, Overflow::ALL));
    }
    let cast = cast.seed(dice.bits()).first_index(any_first_index(dice));
    let len = pick(dice, &[1, 33, 4096, 8192, 8192, 8205]);
    let verb = if dice.below(4) == 0 { Operation::round_trip } else { Operation::convert };
    verb(cast, from, len)
}

fn any_scheme(dice: &mut Dice) -> Scheme {
    const ALL: u64 = Block::ALL;
    let element = match dice.below(8) {
        0..3 => pick(dice, &[Format::FLOAT8_E4M3FN, Format::FLOAT4_E2M1FN]),
        3 => pick(dice, &[Format::INT8, Format::INT4]),
        4 => any_custom(dice, 4, 3),
        _ => pick(dice, Format::ALL),
    };
    let (rows, columns) = match dice.below(2) {
        0 => (1, pick(dice, &[ALL, 16, 32, 128, 1, 7, 96])),
        _ => pick(dice, &[(ALL, ALL), (3, ALL), (ALL, 1), (ALL, 32), (16, 16), (128, 128), (5, 3)]),
    };
    let rule = pick(dice, &[MxRule::Floor, MxRule::Ceil, MxRule::Even, MxRule::Rceil]);
    let mx = Scale::E8m0(Some(rule));
    let scale = pick(dice, &[Scale::F32, Scale::F32, Scale::PowerOfTwo, Scale::Nvfp4, mx, mx]);
    let amax = pick(dice, &[3.0, 448.0, 0.0, -0.0, -1.0, 1e-42, 3e38, f32::NAN, 0.37]);
    let scalings = [Scaling::Dynamic, Scaling::Dynamic, Scaling::Amax(amax), Scaling::Supplied];
    let halves = [
        Scale::Bfloat16,
        Scale::Float16,
        Scale::Bfloat16WithZeroPoint,
        Scale::Float16WithZeroPoint,
    ];
    let scheme = Scheme::new(element, Block::new(rows, columns), scale);
    match dice.below(12) {
        0 => Scheme::NVFP4.search(true),
        1 => scheme.scale(pick(dice, &halves[..2])),
        2..5 => {
            scheme.element(pick(dice, &[Format::INT8, Format::INT4])).scale(pick(dice, &halves))
        }
        _ => scheme,
    }
    .scaling(pick(dice, &scalings))
    .rounding(any_rounding(dice))
    .seed(dice.bits())
    .first_index(any_first_index(dice))
}

fn any_scaled(dice: &mut Dice) -> Operation {
    let scheme = any_scheme(dice);
    let values = match dice.below(2) {
        0 => pick(dice, &[Format::BFLOAT16, Format::BFLOAT16, Format::FLOAT32, Format::FLOAT16]),
        _ => any_format(dice),
    };
    let rows = pick(dice, &[1, 2, 9, 35]);
    let shape = Shape::new(rows, pick(dice, &[1, 3, 33, 64, 100, 256, 257, 1000, 4096]));
    match dice.below(4) {
        0 | 1 => Operation::quantize(scheme, values, shape),
        2 => Operation::fake_quantize(scheme, values, shape),
        _ => Operation::dequantize(scheme, values, shape),
    }
}
