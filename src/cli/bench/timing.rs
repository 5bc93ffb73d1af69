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

/// The seconds that one call takes.
#[derive(Clone, Copy)]
pub struct Estimate {
    pub median: f64,
    /// By what share the upper quartile of the samples exceeds the lower.
    pub spread: f64,
}

impl Estimate {
    pub fn of(mut samples: Vec<f64>) -> Self {
        samples.sort_by(f64::total_cmp);
        let len = samples.len();
        let (lower, upper) = (samples[len / 4], samples[len - 1 - len / 4]);
        Self { median: samples[len / 2], spread: upper / lower - 1.0 }
    }

    /// Whether the samples agree well enough for the median to be trusted.
    pub fn is_steady(self) -> bool {
        self.spread <= 0.15
    }
}

/// The time of one warm call of each subject, in about `budget` altogether.
///
/// Subjects take turns, so that a busy moment slows all alike. A turn is a warming call, and then
/// enough calls to fill `turn`. `before` runs ahead of each turn, and is not timed.
pub fn estimates<const N: usize, E>(
    budget: Duration,
    turn: Duration,
    before: impl Fn() -> Result<(), E>,
    mut subjects: [Timed<'_, E>; N],
) -> Result<[Estimate; N], E> {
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
            before()?;
            if calls > 1 {
                subject(1)?;
            }
            samples.push(subject(calls)?.as_secs_f64() / f64::from(calls));
        }
    }
    Ok(samples.map(Estimate::of))
}
