//! Textbook values, and inputs of the kinds that converters get wrong.

mod common;

use narrowcast::{Device, reference};

#[test]
fn reference_gives_the_known_answers() {
    common::assert_known_answers(reference::run);
}

#[test]
fn cpu_gives_the_known_answers() {
    common::assert_known_answers(|job| Device::cpu().run(job));
}
