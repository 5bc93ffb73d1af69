//! Rounding an exact value to a code: find its two neighbours, then choose by comparing.

use super::exact::{Exact, Magnitude};
use crate::spec::{
    Cast, FloatFormat, Format, IntegerFormat, Kind, Losses, Overflow, Rounding, Specials,
};

/// One element's result, and what was lost on the way.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Outcome {
    pub code: u64,
    pub overflowed: bool,
    pub became_zero: bool,
    pub nan: bool,
    pub undefined: bool,
}

impl Outcome {
    fn of(code: Option<u64>) -> Self {
        Self { code: code.unwrap_or(0), undefined: code.is_none(), ..Self::default() }
    }

    fn overflow(code: Option<u64>, policy: Overflow) -> Self {
        Self { overflowed: true, ..Self::of(code.filter(|_| policy != Overflow::Error)) }
    }

    /// This step, then `next` on its code. A NaN counts only if the first step met it.
    pub fn then(self, next: impl FnOnce(u64) -> Self) -> Self {
        if self.undefined {
            return self;
        }
        let next = next(self.code);
        Self {
            overflowed: self.overflowed || next.overflowed,
            became_zero: self.became_zero || next.became_zero,
            nan: self.nan,
            ..next
        }
    }

    pub fn losses(self) -> Losses {
        Losses {
            overflowed: self.overflowed.into(),
            became_zero: self.became_zero.into(),
            nan: self.nan.into(),
            undefined: self.undefined.into(),
        }
    }
}

/// Converts one code of a real format. A complex target gets its real part.
pub(crate) fn convert(cast: Cast, from: Format, code: u64, random: u16) -> Outcome {
    if from == Format::BOOL && code > 1 {
        return Outcome::of(None);
    }
    let value = Exact::decode(from, code);
    let mut outcome = encode(cast, value, random);
    if outcome.nan && cast.keeps_payload(from) {
        let payload = code & u64::MAX >> (64 - from.bits());
        outcome.code = payload << (cast.format.part().bits() - from.bits());
    }
    outcome
}

/// Rounds `value` to the cast's format. Stochastic rounding draws on `random`.
pub(crate) fn encode(cast: Cast, value: Exact, random: u16) -> Outcome {
    let outcome = match cast.format.0 {
        Kind::Float(float) | Kind::Complex(float) => to_float(float, cast, value, random),
        Kind::Integer(integer) => to_integer(integer, cast, value, random),
        Kind::Bool => Outcome::of(Some(u64::from(!value.is_zero()))),
    };
    let kept = !outcome.overflowed && !outcome.undefined;
    let became_zero =
        kept && !value.is_zero() && Exact::decode(cast.format, outcome.code).is_zero();
    Outcome { became_zero, nan: matches!(value, Exact::Nan { .. }), ..outcome }
}

/// A rounding mode as it acts on a magnitude, once the sign is known.
#[derive(Clone, Copy, PartialEq)]
enum Direction {
    NearestEven,
    NearestAway,
    Inward,
    Outward,
    Random(u16),
}

impl Direction {
    fn new(rounding: Rounding, negative: bool, random: u16) -> Self {
        match (rounding, negative) {
            (Rounding::NearestEven, _) => Self::NearestEven,
            (Rounding::NearestAway, _) => Self::NearestAway,
            (Rounding::Stochastic, _) => Self::Random(random),
            (Rounding::TowardPositive, false) | (Rounding::TowardNegative, true) => Self::Outward,
            _ => Self::Inward,
        }
    }

    /// Whether `value`, at or above `below`, goes to the next value up.
    fn rounds_up(self, value: Magnitude, below: Magnitude, below_is_odd: bool) -> bool {
        // How `value` compares with the point that is `parts` 65536ths of the way up.
        let against = |parts: u128| value.compare(Magnitude((below.0 << 16) + parts, below.1 - 16));
        match self {
            Self::NearestEven if !below_is_odd => against(0x8000).is_gt(),
            Self::NearestEven | Self::NearestAway => against(0x8000).is_ge(),
            Self::Inward => false,
            Self::Outward => against(0).is_gt(),
            Self::Random(random) => against(0x10000 - u128::from(random)).is_ge(),
        }
    }
}

fn to_float(format: FloatFormat, cast: Cast, value: Exact, random: u16) -> Outcome {
    let (negative, magnitude) = match value {
        Exact::Nan { negative } => return Outcome::of(format.nan_code(negative)),
        Exact::Infinite { negative } => (negative, None),
        Exact::Finite { negative, significand, exponent } => {
            (negative, Some(Magnitude(significand, exponent)))
        }
    };
    let policy = cast.policy();
    if negative && !format.is_signed() && !value.is_zero() {
        return Outcome::overflow(format.nan_code(true), policy);
    }
    let signed = |code: u64| match format.specials() {
        Specials::Fnuz if code == 0 => 0,
        _ => code | if negative { format.sign_bit() } else { 0 },
    };
    let largest = Some(signed(format.largest_code()));
    let infinity = format.infinity_code().map(signed);
    let nan = format.nan_code(negative).or(largest);

    let Some(magnitude) = magnitude else {
        return match policy {
            Overflow::Clamp => Outcome::overflow(largest, policy),
            _ if infinity.is_some() => Outcome::of(infinity),
            Overflow::Saturate => Outcome::overflow(largest, policy),
            _ => Outcome::overflow(nan, policy),
        };
    };
    let direction = Direction::new(cast.rounding, negative, random);
    let code = round_magnitude(format, direction, magnitude);
    if code <= format.largest_code() {
        return Outcome::of(Some(signed(code)));
    }
    let code = match (policy, direction) {
        (Overflow::Saturate | Overflow::Clamp, _) | (_, Direction::Inward) => largest,
        (Overflow::Nan, _) => nan,
        (_, Direction::Outward) => infinity.or(nan),
        _ => infinity.or(largest),
    };
    Outcome::overflow(code, policy)
}

/// The code that `value` rounds to; any code above the largest stands for overflow.
fn round_magnitude(format: FloatFormat, mut direction: Direction, value: Magnitude) -> u64 {
    let (mut below, mut above) = (0, format.largest_code() + 2);
    while above - below > 1 {
        let middle = below.midpoint(above);
        match Magnitude::of_code(format, middle).compare(value).is_le() {
            true => below = middle,
            false => above = middle,
        }
    }
    if below >= format.largest_code() && matches!(direction, Direction::Random(_)) {
        direction = Direction::NearestEven;
    }
    // e8m0 sends every tie up.
    let is_odd = below % 2 == 1 || !format.is_signed();
    below + u64::from(direction.rounds_up(value, Magnitude::of_code(format, below), is_odd))
}

fn to_integer(format: IntegerFormat, cast: Cast, value: Exact, random: u16) -> Outcome {
    let policy = cast.policy();
    let saturates = matches!(policy, Overflow::Saturate | Overflow::Clamp);
    let code = |value: i128| Some(value.rem_euclid(1 << format.bits()) as u64);
    let limit = |negative: bool| code(if negative { format.min() } else { format.max() });
    let (negative, significand, exponent) = match value {
        Exact::Nan { .. } => return Outcome::of(None),
        Exact::Infinite { negative } => {
            return Outcome::overflow(limit(negative).filter(|_| saturates), policy);
        }
        Exact::Finite { negative, significand, exponent } => (negative, significand, exponent),
    };
    let magnitude = Magnitude(significand, exponent);
    // Of a whole number past 2^64, only the low 64 bits and its being too large matter.
    let rounded = if exponent >= 0 {
        let low = significand.unbounded_shl(exponent as u32) as u64;
        u128::from(low) | u128::from(magnitude.compare(Magnitude(1, 64)).is_ge()) << 64
    } else {
        let below = significand.unbounded_shr(exponent.unsigned_abs());
        let mut direction = Direction::new(cast.rounding, negative, random);
        let room = if negative { format.min() } else { format.max() }.unsigned_abs();
        if below >= room && matches!(direction, Direction::Random(_)) {
            direction = Direction::NearestEven;
        }
        below + u128::from(direction.rounds_up(magnitude, Magnitude(below, 0), below % 2 == 1))
    };
    let rounded = if negative { -(rounded as i128) } else { rounded as i128 };
    if (format.min()..=format.max()).contains(&rounded) {
        return Outcome::of(code(rounded));
    }
    Outcome::overflow(if saturates { limit(negative) } else { code(rounded) }, policy)
}

impl Exact {
    /// The nearest float64, which for a float format's value is the value.
    pub fn to_f64(self) -> f64 {
        f64::from_bits(encode(Cast::to(Format::FLOAT64), self, 0).code)
    }
}
