//! Casts against the `half` crate, and against Rust's `as` where it is defined alike.

use narrowcast::half::{bf16, f16};
use narrowcast::{Cast, Element, Format, Job, Overflow, Rounding};

use crate::support::RUNNERS;
use crate::tables::{file, inputs};

fn assert_equals<A, B>(cast: Cast, values: &[A], oracle: impl Fn(A) -> B)
where
    A: Element + std::fmt::Debug,
    B: Element + bytemuck::Pod,
{
    assert!(values.len() > 200);
    for (runner, run) in RUNNERS {
        let mut results = vec![B::zeroed(); values.len()];
        run(Job::convert(cast, values, &mut results).unwrap()).unwrap();
        for (&value, result) in values.iter().zip(&results) {
            let (got, expected) = (bytemuck::bytes_of(result), oracle(value));
            assert_eq!(got, bytemuck::bytes_of(&expected), "{runner}: {value:?} by {cast:?}");
        }
    }
}

#[test]
fn sixteen_bit_casts_equal_the_half_crate() {
    // Each sweep is on and beside every value and tie of its format. `half` keeps NaN payloads.
    let numbers = |sweep: &str| -> Vec<f32> {
        let values = inputs(Format::FLOAT32, sweep).into_iter().map(|c| f32::from_bits(c as u32));
        values.filter(|value| !value.is_nan()).collect()
    };
    assert_equals(Cast::to(Format::BFLOAT16), &numbers("sweep:15:0:65535"), bf16::from_f32);
    assert_equals(Cast::to(Format::FLOAT16), &numbers("sweep:12:204800:296960"), f16::from_f32);

    let halves: Vec<_> = (0..=u16::MAX).map(f16::from_bits).filter(|x| !x.is_nan()).collect();
    let brains: Vec<_> = (0..=u16::MAX).map(bf16::from_bits).filter(|x| !x.is_nan()).collect();
    assert_equals(Cast::to(Format::FLOAT32), &halves, f16::to_f32);
    assert_equals(Cast::to(Format::FLOAT64), &brains, bf16::to_f64);
}

#[test]
fn casts_equal_rusts_as() {
    macro_rules! check {
        ($overflow:ident: $($from:ty = $file:literal),*) => {$(
            let mut values: Vec<$from> = bytemuck::pod_collect_to_vec(&file($file));
            values.retain(|value| value.partial_cmp(value).is_some());
            check!(values, $from, NearestEven, Ieee: f32, f64);
            check!(values, $from, TowardZero, $overflow: i8, i16, i32, i64, u8, u16, u32, u64);
        )*};
        ($values:ident, $from:ty, $rounding:ident, $overflow:ident: $($to:ty),*) => {$(
            let cast = Cast::to(<$to>::FORMAT).rounding(Rounding::$rounding);
            assert_equals(cast.overflow(Overflow::$overflow), &$values, |x: $from| x as $to);
        )*};
    }
    check!(Saturate: f64 = "float64.bin", f32 = "float32.bin");
    check!(Wrap: i64 = "int64.bin", u64 = "int64.bin", i32 = "int32.bin", u32 = "int32.bin");
    check!(Wrap: i16 = "int32.bin", u16 = "int32.bin", i8 = "int32.bin", u8 = "int32.bin");
}
