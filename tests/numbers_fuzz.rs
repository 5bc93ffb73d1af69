//! Seeded mutation fuzzing of the text that we parse: names, schemes, blocks and numbers.
//!
//! It tries a fixed number of texts. Set `NARROWCAST_FUZZ_SECONDS` to go on for that long, and
//! `NARROWCAST_FUZZ_SEED` for other texts.

use std::{env, fmt::Display, panic, str::FromStr, time::Instant};

use fastrand::Rng;
use narrowcast::selftest::Case;
use narrowcast::{
    Block, Cast, Code, Device, Error, F8E4M3, Format, Number, Overflow, Rounding, Scale, Shape,
    Target,
};

const STARTS: &str = "bf16 torch.float8_e4m3fn int4 complex64 custom:e6m5 custom:e3m3:fn:bias=-2 \
    custom:e5m2:ieee:nan=0x7D,0xFE custom:e11m4:bias=1070 custom:e1m1:none custom:e8m23:fnuz mxfp4 \
    fp8-block e5m2/1x64/pow2 int4/allx3/f32 custom:e3m2:fnuz/2x16/nvfp4 custom:e2m0:none/1x4/even \
    128x128 1xall toward_zero saturate rceil 0.1 -6.25e-8 1/3 2^-24 -inf nan 1_000 464 1e308/3e-9";
const PIECES: &str = "0 1 7 9 00 52 127 1023 10000 4294967296 18446744073709551615 - + . e m x / : = \
    , _ ^ 0x all fn fnuz none :bias= :nan=0x custom: inf × − ∞ é \0 \u{1b} \u{feff} \n \t";

fn mutate(rng: &mut Rng, text: &str, others: &[String]) -> String {
    let mut chars: Vec<char> = text.chars().collect();
    for _ in 0..1 + rng.usize(..4) / 2 {
        let start = rng.usize(..=chars.len());
        let end = chars.len().min(start + rng.usize(..3));
        let patch: String = match rng.u32(..200) {
            0 => String::from_iter(&chars[start..end]).repeat(rng.usize(..6000)),
            1..20 => String::new(),
            20..30 => rng.char(..).into(),
            30..50 => rng.choice(others).unwrap().chars().skip(rng.usize(..12)).take(20).collect(),
            50..120 => rng.digit(10).into(),
            _ => rng.choice(PIECES.split(' ').collect::<Vec<_>>()).unwrap().to_owned(),
        };
        chars.splice(start..end, patch.chars());
    }
    String::from_iter(chars)
}

/// Parses `text`. A refusal must be short and safe to print.
fn parse<T: FromStr<Err = Error>>(text: &str) -> Option<T> {
    let check = |error: Error| {
        let message = error.to_string();
        assert!(message.len() < 1500 && !message.contains(char::is_control), "{message}");
    };
    text.parse().map_err(check).ok()
}

/// Parses `text`. What is accepted must print as something that means the same.
fn parse_and_print<T: FromStr<Err = Error> + Display + PartialEq>(text: &str) -> Option<T> {
    let value: T = parse(text)?;
    assert!(parse::<T>(&value.to_string()).is_some_and(|again| again == value), "printed {value}");
    Some(value)
}

/// Whatever parses must also run, on the CPU as on the reference.
fn use_target(target: Target, rng: &mut Rng) {
    let (shape, rounding) = (Shape::new(3, 19), *rng.choice(Rounding::ALL).unwrap());
    let (target, values) = match target {
        Target::Cast(cast) if cast.format.is_complex() => (target, Format::COMPLEX64),
        Target::Cast(cast) => (
            Target::Cast(cast.rounding(rounding)),
            [Format::FLOAT32, Format::FLOAT64][rng.usize(..2)],
        ),
        Target::Scheme(scheme) => (Target::Scheme(scheme.rounding(rounding)), Format::FLOAT32),
    };
    for operation in [target.encode(values, shape), target.decode(values, shape)] {
        Case::new(operation, rng.u64(..4)).unwrap().check(&Device::cpu()).unwrap();
    }
    if let Target::Cast(Cast { format, .. }) = target
        && let Some(float) = format.as_float()
    {
        assert_eq!(
            Code::new(format, float.largest_code()).unwrap().value(),
            float.largest().into()
        );
        assert_eq!(float.ulp(0.0), float.smallest_positive());
    }
}

fn use_number(number: &Number, text: &str, rng: &mut Rng) {
    let nearest = number.to_f64();
    if let Ok(theirs) = text.parse::<f64>() {
        assert!(nearest.to_bits() == theirs.to_bits() || (nearest.is_nan() && theirs.is_nan()));
    }
    if nearest.is_normal() {
        let printed: f64 = format!("{number:.25e}").parse().unwrap();
        assert!((nearest.next_down()..=nearest.next_up()).contains(&printed));
    }
    if let Some(again) = parse::<Number>(&number.to_string()) {
        assert!(again == *number || nearest.is_nan());
    }
    let fp8 = Cast::to(F8E4M3::FORMAT).overflow(Overflow::Saturate).encode(number.clone());
    assert_eq!(Code::from(text.parse::<F8E4M3>().unwrap()), fp8.unwrap().0);

    let down = Cast::to(*rng.choice(Format::ALL).unwrap()).rounding(Rounding::TowardNegative);
    if let Ok((code, _)) = down.overflow(Overflow::Error).encode(number.clone())
        && number.is_finite()
        && ![Format::BOOL, Format::FLOAT8_E8M0FNU].contains(&down.format)
    {
        assert!(
            code.value() <= *number && code.next_up().is_none_or(|next| next.value() > *number)
        );
    }
}

/// Whether any parser accepts `text`.
fn try_text(text: &str, mut rng: Rng) -> bool {
    [
        parse_and_print(text).map(|target| use_target(target, &mut rng)),
        parse(text).map(|number| use_number(&number, text, &mut rng)),
        parse_and_print::<Block>(text).map(drop),
        parse_and_print::<Scale>(text).map(drop),
        parse_and_print::<Rounding>(text).map(drop),
        parse_and_print::<Overflow>(text).map(drop),
    ]
    .contains(&Some(()))
}

#[test]
fn mutated_text_is_refused_cleanly_or_works() {
    let setting = |name: &str| env::var(name).map_or(0, |value| value.parse::<u64>().unwrap());
    let (seconds, mut rng) =
        (setting("NARROWCAST_FUZZ_SECONDS"), Rng::with_seed(setting("NARROWCAST_FUZZ_SEED")));
    let starts: Vec<String> = STARTS.split(' ').map(str::to_owned).collect();
    // Each start has a descendant, which is replaced whenever a mutation of it is accepted.
    let (mut descendants, began) = (starts.clone(), Instant::now());
    let (mut tried, mut accepted) = (0, 0);
    while tried < 10_000 || began.elapsed().as_secs() < seconds {
        let at = rng.usize(..starts.len());
        let parent = if rng.u32(..20) == 0 { &starts[at] } else { &descendants[at] };
        let (text, fork) = (mutate(&mut rng, parent, &starts), rng.fork());
        let Ok(works) = panic::catch_unwind(|| try_text(&text, fork)) else {
            panic!("on {text:?}")
        };
        (tried, accepted) = (tried + 1, accepted + u32::from(works));
        if works && text.len() < 200 {
            descendants[at] = text;
        }
    }
    println!("{tried} texts tried, {accepted} accepted");
    assert!(accepted > tried / 20, "only {accepted} of {tried} texts got past the parsers");
}
