//! Other Rust crates' conversions, beside our scalar types, on one thread.
//!
//! `cargo bench` prints every pair. Given `FROM TO ELEMENTS MILLISECONDS`, it prints one pair's
//! seconds as JSON, for `benches/run.py`.

use std::hint::black_box;
use std::time::Duration;

use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};
use narrowcast::{F4E2M1, F6E2M3, F8E4M3, F8E5M2};

#[path = "../../src/cli/bench/timing.rs"]
#[expect(dead_code, reason = "only the medians are used here")]
mod timing;

/// Collects the times of one pair's contestants.
struct Race {
    len: usize,
    budget: Duration,
    times: serde_json::Map<String, serde_json::Value>,
}

impl Race {
    /// Times `convert` on bell-shaped values, which `make` takes to the source's type.
    fn slices<A, B: Clone>(
        &mut self,
        name: &str,
        make: impl Fn(f32) -> A,
        zero: B,
        convert: impl Fn(&[A], &mut [B]),
    ) {
        let mut rng = fastrand::Rng::with_seed(0);
        let value = |_| make(2.0 * (rng.f32() + rng.f32() + rng.f32() - 1.5));
        let (input, mut output): (Vec<_>, _) =
            ((0..self.len).map(value).collect(), vec![zero; self.len]);
        let mut once = || {
            convert(black_box(&input), black_box(&mut output));
            Ok::<_, ()>(())
        };
        let mut subject = |calls| timing::repeat(calls, &mut once);
        let [seconds] =
            timing::estimates(self.budget, Duration::from_millis(2), || Ok(()), [&mut subject])
                .unwrap()
                .map(|it| it.median);
        self.times.insert(name.to_owned(), seconds.into());
    }

    /// Times a loop of `encode`, or of `decode` if `widening`.
    fn scalars<T: Copy>(
        &mut self,
        name: &str,
        widening: bool,
        encode: impl Fn(f32) -> T,
        decode: impl Fn(T) -> f32,
    ) {
        if widening {
            self.slices(name, encode, 0.0, |a, b| {
                a.iter().zip(b).for_each(|(a, b)| *b = decode(*a))
            });
        } else {
            let each = |a: &[f32], b: &mut [T]| a.iter().zip(b).for_each(|(a, b)| *b = encode(*a));
            self.slices(name, |value| value, encode(0.0), each);
        }
    }

    /// Runs everyone who converts between float32 and `format`.
    fn run(&mut self, format: &str, widening: bool) {
        macro_rules! scalars {
            ($($name:literal: $type:ty),*) => {{
                $(self.scalars($name, widening, <$type>::from_f32, |code| code.to_f32());)*
            }};
        }
        macro_rules! half {
            ($type:ty) => {{
                scalars!("half": $type);
                match widening {
                    true => self.slices("half slice", <$type>::from_f32, 0.0, |a, b| a.convert_to_f32_slice(b)),
                    false => self.slices("half slice", |value| value, <$type>::ZERO, |a, b| b.convert_from_f32_slice(a)),
                }
            }};
        }
        match format {
            "bfloat16" => half!(bf16),
            "float16" => half!(f16),
            "float8_e4m3fn" => {
                scalars!("narrowcast": F8E4M3, "float8": float8::F8E4M3, "microfloat": microfloat::f8e4m3fn)
            }
            "float8_e5m2" => {
                scalars!("narrowcast": F8E5M2, "float8": float8::F8E5M2, "microfloat": microfloat::f8e5m2)
            }
            "float6_e2m3fn" => scalars!("narrowcast": F6E2M3, "microfloat": microfloat::f6e2m3fn),
            "float4_e2m1fn" => scalars!("narrowcast": F4E2M1, "microfloat": microfloat::f4e2m1fn),
            _ => {}
        }
    }
}

fn main() {
    let race = |len, milliseconds| Race {
        len,
        budget: Duration::from_millis(milliseconds),
        times: Default::default(),
    };
    if let [from, to, len, milliseconds] = &std::env::args().skip(1).collect::<Vec<_>>()[..] {
        let mut race =
            race(len.parse().expect("ELEMENTS"), milliseconds.parse().expect("MILLISECONDS"));
        match (from.as_str(), to.as_str()) {
            ("float32", format) => race.run(format, false),
            (format, "float32") => race.run(format, true),
            _ => {}
        }
        return println!("{}", serde_json::Value::Object(race.times));
    }
    println!("Billions of elements a second");
    for format in narrowcast::Format::ALL.iter().map(ToString::to_string) {
        for (widening, way) in [(false, "to"), (true, "from")] {
            let mut race = race(1 << 20, 50);
            race.run(&format, widening);
            for (name, seconds) in race.times {
                let rate = race.len as f64 / seconds.as_f64().unwrap() / 1e9;
                println!("float32 {way:4} {format:14} {name:12} {rate:6.2}");
            }
        }
    }
}
