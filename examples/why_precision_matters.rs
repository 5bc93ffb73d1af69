//! Why the format and the rounding mode matter. Every figure is computed as it prints.
//!
//! Run it with `cargo run --release --example why_precision_matters`.

use narrowcast::{Cast, Format, Result, Rounding};

const FP16: Cast = Cast::to(Format::FLOAT16);
const BF16: Cast = Cast::to(Format::BFLOAT16);

/// What is left of `value` once it is stored in the cast's format.
fn stored(cast: Cast, value: f32) -> Result<f32> {
    let mut values = [value];
    narrowcast::round_trip_in_place(cast, &mut values)?;
    Ok(values[0])
}

/// Adds up `terms`, storing the sum after each.
fn sum(cast: Cast, terms: impl IntoIterator<Item = f32>) -> Result<f32> {
    // Each step has its own index, and so its own random bits.
    (0..).zip(terms).try_fold(0.0, |sum, (step, term)| stored(cast.first_index(step), sum + term))
}

fn softmax(cast: Cast, logits: [f32; 3]) -> Result<[f32; 3]> {
    let mut weights = logits.map(f32::exp);
    narrowcast::round_trip_in_place(cast, &mut weights)?;
    let total = sum(cast, weights)?;
    let mut shares = weights.map(|weight| weight / total);
    narrowcast::round_trip_in_place(cast, &mut shares)?;
    Ok(shares)
}

/// The mean error over every float32 in [1, 2).
fn bias(cast: Cast) -> Result<f64> {
    let exact: Vec<_> = (1f32.to_bits()..2f32.to_bits()).map(f32::from_bits).collect();
    let mut rounded = vec![0f32; exact.len()];
    narrowcast::round_trip(cast, &exact, &mut rounded)?;
    let errors = rounded.iter().zip(&exact).map(|(rounded, exact)| f64::from(rounded - exact));
    Ok(errors.sum::<f64>() / exact.len() as f64)
}

fn main() -> Result<()> {
    const STEPS: usize = 10_000;
    const SEEDS: u64 = 50;
    println!(
        "Adding 1.0, {STEPS} times. A sum stalls once 1.0 is only half the gap to the next value."
    );
    for cast in [FP16, BF16] {
        let count = |cast: Cast| sum(cast, [1.0; STEPS]);
        let runs = (0..SEEDS).map(|seed| count(cast.rounding(Rounding::Stochastic).seed(seed)));
        let (nearest, mean) = (count(cast)?, runs.sum::<Result<f32>>()? / SEEDS as f32);
        println!(
            "  {:9} nearest: {nearest:<5} stochastic: {mean:.0} (mean of {SEEDS} seeds)",
            cast.format
        );
    }

    println!("\nfloat16 is the more precise, but it overflows where bfloat16 does not.");
    let logits = [10.0, 11.0, 12.0];
    for cast in [FP16, BF16] {
        println!("  {:9} 300 squared: {}", cast.format, stored(cast, 300.0 * 300.0)?);
        println!("  {:9} softmax of {logits:?}: {:.3?}", "", softmax(cast, logits)?);
        let shifted = softmax(cast, logits.map(|logit| logit - logits[2]))?;
        println!("  {:9} with the largest subtracted first: {shifted:.3?}", "");
    }

    println!("\nThe mean error of bfloat16 on [1, 2). Truncation always errs the same way.");
    for rounding in [Rounding::TowardZero, Rounding::NearestEven, Rounding::Stochastic] {
        println!("  {rounding:13} {:+.6}", bias(BF16.rounding(rounding))?);
    }
    Ok(())
}
