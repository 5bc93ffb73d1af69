//! Textbook values, and inputs of the kinds that converters get wrong.

mod common;

use narrowcast::{Cast, Device, Format, Rounding, reference};

#[test]
fn reference_gives_the_known_answers() {
    common::assert_known_answers(reference::run);
}

#[test]
fn cpu_gives_the_known_answers() {
    common::assert_known_answers(|job| Device::cpu().run(job));
}

#[test]
fn stochastic_rounding_never_wraps_an_integer_by_chance() {
    let stochastic = |format| Cast::to(format).rounding(Rounding::Stochastic);
    for (format, value, code) in
        [(Format::INT8, 127.4f32, 127), (Format::INT8, -128.4, 0x80), (Format::UINT8, -0.4, 0)]
    {
        let (codes, losses) =
            narrowcast::convert_to_vec::<u8>(stochastic(format), &[value; 100]).unwrap();
        assert_eq!((codes, losses.overflowed), (vec![code; 100], 0));
    }
}
