//! Timing a call beside its limit.

use std::time::{Duration, Instant};

/// Makes a call this many times, and says how long that took.
pub type Timed<'a, E> = &'a mut dyn FnMut(u32) -> Result<Duration, E>;

/// Times `calls` calls of `call` by the clock.
pub fn repeat<T, E>(calls: u32, mut call: impl FnMut() -> Result<T, E>) -> Result<Duration, E> {
    let start = Instant::now();
    (0..calls).try_for_each(|_| call().map(|result| drop(std::hint::black_box(result))))?;
    Ok(start.elapsed())
}

/// The median seconds of one warm call of each subject, in about `budget` altogether.
///
/// Subjects take turns, so that a busy moment slows all alike. A turn is a warming call, and then
/// enough calls to fill `turn`.
pub fn medians<const N: usize, E>(
    budget: Duration,
    turn: Duration,
    mut subjects: [Timed<'_, E>; N],
) -> Result<[f64; N], E> {
    const MOST_CALLS: u32 = 1 << 16;
    let mut calls = [1; N];
    for (subject, calls) in subjects.iter_mut().zip(&mut calls) {
        subject(1)?;
        while *calls < MOST_CALLS && subject(*calls)? < turn {
            *calls *= 2;
        }
    }
    let (start, mut samples) = (Instant::now(), [const { Vec::new() }; N]);
    while samples[0].len() < 3 || start.elapsed() < budget {
        for ((subject, &calls), samples) in subjects.iter_mut().zip(&calls).zip(&mut samples) {
            if calls > 1 {
                subject(1)?;
            }
            samples.push(subject(calls)?.as_secs_f64() / f64::from(calls));
        }
    }
    Ok(samples.map(|mut samples| {
        samples.sort_by(f64::total_cmp);
        samples[samples.len() / 2]
    }))
}
