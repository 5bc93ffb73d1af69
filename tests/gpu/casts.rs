//! Casts on the host path, against the CPU kernels.

use narrowcast::selftest::Case;
use narrowcast::{Cast, Error, Format, Operation, Overflow, Rounding};

use crate::common;
use crate::rig::{self, check, gpus};

const FLOAT_POLICIES: [Overflow; 4] =
    [Overflow::Ieee, Overflow::Nan, Overflow::Saturate, Overflow::Clamp];

fn small_floats() -> impl Iterator<Item = Format> {
    Format::ALL.iter().copied().filter(|format| format.as_float().is_some() && format.bits() <= 16)
}

/// The named formats, and custom ones at the edges of what each kernel takes.
pub fn formats() -> Vec<Format> {
    let customs = [
        "e6m5",
        "e2m0:none",
        "e3m0:fn",
        "e1m1:fnuz",
        "e2m2:none",
        "e3m3:fn",
        "e8m10",
        "e7m3:bias=127",
        "e8m22",
        "e7m23:fnuz",
        "e7m4:none:bias=0",
        "e4m3:bias=-100",
        "e8m3:fn",
        "e4m3:bias=140",
        "e11m20",
        "e5m40:fnuz",
        "e5m10:nan=0x7C01,0x7FFF",
    ];
    let customs = customs.map(|name| format!("custom:{name}").parse().unwrap());
    Format::ALL.iter().copied().chain(customs).collect()
}

pub fn casts_to(format: Format) -> impl Iterator<Item = Cast> {
    let policies = Overflow::ALL.iter().filter(move |policy| policy.applies_to(format));
    policies.flat_map(move |&policy| {
        Rounding::ALL
            .iter()
            .map(move |&mode| Cast::to(format).rounding(mode).overflow(policy).seed(5))
    })
}

#[test]
fn known_answers() {
    gpus().iter().for_each(|gpu| common::assert_known_answers(|job| gpu.run(job)));
}

#[test]
fn float32_to_every_small_float_in_every_mode_and_policy() {
    for (offset, format) in small_floats().enumerate() {
        // New devices, as a software adapter takes megabytes for each kernel.
        let gpus = gpus();
        let casts = casts_to(format).filter(|cast| FLOAT_POLICIES.contains(&cast.policy()));
        for (nth, cast) in casts.enumerate() {
            // The best adapter takes them all, and the others one in five.
            let takers = if (offset + nth) % 5 == 0 { &gpus[..] } else { &gpus[..1] };
            check(takers, Case::every_boundary(cast, Format::FLOAT32, false));
        }
    }
}

/// Checks one in `period` of all pairs of formats, each with a seeded choice of everything else.
fn check_pairs(period: usize, seed: u64) {
    let mut random = fastrand::Rng::with_seed(seed);
    let pairs =
        formats().into_iter().flat_map(|from| formats().into_iter().map(move |to| (from, to)));
    for (from, to) in
        pairs.filter(|(from, to)| to.is_complex() || !from.is_complex()).step_by(period)
    {
        let cast = random.choice(casts_to(to).collect::<Vec<_>>()).unwrap();
        let round_trip = random.u8(..4) == 0 && from.is_complex() == to.is_complex();
        let (case, counts) = (Case::every_boundary(cast, from, round_trip), random.bool());
        check(&gpus(), case.map(|case| if counts { case } else { case.uncounted() }));
    }
}

#[test]
fn a_sample_of_pairs() {
    check_pairs(23, 1);
}

#[test]
#[ignore = "compiles 2,000 kernels for each adapter"]
fn every_pair() {
    check_pairs(1, 2);
}

/// NVIDIA's driver once miscompiled these, and only without counters.
#[test]
fn float64_overflows_with_and_without_counters() {
    let gpus = gpus();
    for to in [Format::FLOAT32, Format::FLOAT4_E2M1FN] {
        let case = || Case::every_boundary(Cast::to(to), Format::FLOAT64, false);
        check(&gpus, case());
        check(&gpus, case().map(Case::uncounted));
    }
}

#[test]
fn sixteen_bit_floats_to_every_small_float() {
    let gpus = gpus();
    let modes = [Rounding::NearestEven, Rounding::NearestAway, Rounding::TowardZero];
    for (nth, to) in small_floats().enumerate() {
        let varied = Cast::to(to).rounding(modes[nth % 3]).overflow(FLOAT_POLICIES[nth % 4]);
        check(&gpus, Case::every_boundary(Cast::to(to), Format::BFLOAT16, nth % 4 == 0));
        check(&gpus, Case::every_boundary(varied, Format::FLOAT16, false));
    }
}

#[test]
fn integers_stochastically_at_the_ends_of_their_range() {
    for (to, from) in [(Format::INT8, Format::FLOAT32), (Format::UINT32, Format::FLOAT64)] {
        check(
            &gpus(),
            Case::every_boundary(Cast::to(to).rounding(Rounding::Stochastic), from, false),
        );
    }
}

#[test]
fn every_length_from_zero() {
    let gpus = rig::open(rig::floor());
    let pairs = [
        (Format::FLOAT32, Format::FLOAT6_E3M2FN),
        (Format::FLOAT4_E2M1FN, Format::BFLOAT16),
        (Format::FLOAT8_E8M0FNU, Format::FLOAT8_E5M2),
        (Format::INT8, Format::COMPLEX128),
    ];
    for (from, to) in pairs {
        for len in 0..70 {
            check(&gpus, Case::new(Operation::convert(Cast::to(to), from, len), len));
        }
    }
}

#[test]
fn chunks_round_stochastically_as_the_whole_does() {
    let gpus = rig::open(rig::tiny(1 << 14));
    for first_index in [0, 7, (1 << 32) - 4096, (1 << 33) - 1001, u64::MAX - 99] {
        let cast = Cast::to(Format::FLOAT6_E2M3FN)
            .rounding(Rounding::Stochastic)
            .seed(!0)
            .first_index(first_index);
        check(&gpus, Case::new(Operation::convert(cast, Format::FLOAT32, 20_011), 1));
    }
    let cast = Cast::to(Format::COMPLEX32).rounding(Rounding::Stochastic);
    check(&gpus, Case::new(Operation::round_trip(cast, Format::COMPLEX64, 3001), 1));
}

#[test]
fn the_first_element_with_no_result_is_named() {
    for gpu in rig::open(rig::tiny(1 << 14)) {
        let mut values = vec![1.0f32; 9000];
        (values[5001], values[8000]) = (f32::NAN, f32::NAN);
        let error = gpu.convert_to_vec::<u8>(Cast::to(Format::FLOAT4_E2M1FN), &values).unwrap_err();
        assert!(matches!(error, Error::NoResult { index: 5001, .. }), "{error}");
    }
}

#[test]
#[ignore = "takes 5 GB of memory"]
fn more_elements_than_32_bits_count() {
    let len = (1u64 << 32) + 70;
    let mut codes = vec![0x21u8; len as usize / 2];
    *codes.last_mut().unwrap() = 0xF7;
    for gpu in gpus() {
        let values = narrowcast::Values::new(Format::FLOAT4_E2M1FN, &codes, len).unwrap();
        let (integers, losses) = gpu.convert_to_vec::<u8>(Cast::to(Format::INT4), values).unwrap();
        assert_eq!((integers[0], integers[integers.len() - 1]), (0x10, 0xA6));
        assert_eq!(losses.became_zero, len / 2 - 1);
    }
}
