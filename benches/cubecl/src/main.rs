//! Times cubecl's WGSL fp8 casts beside narrowcast's resident kernels on one adapter, and counts
//! the results that differ. Run it in this folder with `cargo run --release`.

mod sides;
#[allow(dead_code)]
#[path = "../../../src/cli/bench/timing.rs"]
mod timing;

use std::collections::BTreeMap;
use std::io::{Write, stdout};
use std::time::Duration;

use bytemuck::cast_slice;
use cubecl::future::block_on;
use cubecl::prelude::{Client, Scalar};
use cubecl::wgpu::{AutoGraphicsApi, WgpuDevice};
use narrowcast::{Cast, Format, Gpu, Operation, Overflow, Values};

use sides::{Ours, Theirs};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

const SIZES: [usize; 3] = [4096, 1 << 20, 16 << 20];
/// Every vector width that cubecl takes for fp8 in WGSL.
const LANES: [usize; 3] = [4, 8, 16];
const BUDGET: Duration = Duration::from_secs(2);
const TURN: Duration = Duration::from_millis(20);

fn main() -> Result<()> {
    // cubecl has its own version of wgpu, so each library opens a device on the adapter. Without
    // its `spirv` and `msl` features, cubecl compiles to WGSL.
    let device = WgpuDevice::default();
    let setup = cubecl::wgpu::init_setup::<AutoGraphicsApi>(&device, Default::default());
    let info = setup.adapter.get_info();
    let name = format!("{} [{:?}", info.name, info.backend);
    let adapter = &block_on(Gpu::adapters(Some(&name)))?[0];
    let gpu = block_on(Gpu::from_adapter(adapter, adapter.limits()))?;
    let client = cubecl::Device::Wgpu(device).client();
    writeln!(stdout(), "{}, {}; cubecl runs {}", gpu.name(), info.driver_info, client.name())?;

    let both = Both { gpu, client };
    both.report::<cubecl::e4m3>(Format::FLOAT8_E4M3FN)?;
    both.report::<cubecl::e5m2>(Format::FLOAT8_E5M2)
}

struct Both {
    gpu: Gpu,
    client: Client,
}

impl Both {
    /// Everything about one format, which cubecl calls `F`.
    fn report<F: Scalar>(&self, fp8: Format) -> Result<()> {
        let (narrow, widen) = (Cast::to(fp8), Cast::to(Format::FLOAT32));
        // cubecl has one overflow policy, which is this.
        let clamp = narrow.overflow(Overflow::Clamp);

        writeln!(stdout(), "\n{fp8}: median microseconds; the ratio is cubecl's best to ours")?;
        writeln!(
            stdout(),
            "cast             elements narrowcast  cubecl x4  cubecl x8 cubecl x16  ratio  differ"
        )?;
        let mut random = fastrand::Rng::with_seed(1);
        for len in SIZES {
            // Bell-shaped, like weights.
            let mut value = || (0..4).map(|_| random.f32() - 0.5).sum();
            let values: Vec<f32> = (0..len).map(|_| value()).collect();
            let (codes, _) = narrowcast::convert_to_vec::<u8>(narrow, &values)?;
            self.race::<f32, F>("from f32", narrow, Format::FLOAT32, cast_slice(&values))?;
            self.race::<f32, F>("from f32, clamp", clamp, Format::FLOAT32, cast_slice(&values))?;
            self.race::<F, f32>("to f32", widen, fp8, &codes)?;
        }

        writeln!(stdout(), "\n{fp8}: results that differ, by kind of input")?;
        let limits = fp8.as_float().expect("fp8 is a float");
        let kind = |value: f32| match f64::from(value.abs()) {
            size if size.is_nan() => "NaN",
            f64::INFINITY => "infinite",
            size if size > limits.largest() => "overflow",
            size if size < limits.smallest_normal() => "subnormal",
            _ => "normal",
        };
        // Every tie between two codes, and its neighbours, is among these.
        let edges =
            (0..1 << 16).flat_map(|high| [0, 1, 0x8000, 0xFFFF].map(|low| high << 16 | low));
        let edges: Vec<f32> = edges.map(f32::from_bits).collect();
        for (label, cast) in [("from f32", narrow), ("from f32, clamp", clamp)] {
            let differ = self.differ::<f32, F>(cast, Format::FLOAT32, cast_slice(&edges))?;
            tally(label, edges.iter().map(|&value| kind(value)), &differ)?;
        }
        let codes: Vec<u8> = (0..=255).collect();
        let (values, _) = narrowcast::convert_to_vec(widen, Values::new(fp8, &codes, 256)?)?;
        tally("to f32", values.into_iter().map(kind), &self.differ::<F, f32>(widen, fp8, &codes)?)
    }

    fn sides<I: Scalar, O: Scalar>(
        &self,
        cast: Cast,
        from: Format,
        input: &[u8],
    ) -> Result<(Ours, [Theirs; 3])> {
        let operation = Operation::convert(cast, from, (input.len() / size_of::<I>()) as u64);
        let theirs = LANES.map(|lanes| Theirs::new::<I, O>(&self.client, lanes, input));
        Ok((Ours::new(&self.gpu, operation, input)?, theirs))
    }

    /// Whether each element's bits differ, at any of cubecl's widths.
    fn differ<I: Scalar, O: Scalar>(
        &self,
        cast: Cast,
        from: Format,
        input: &[u8],
    ) -> Result<Vec<bool>> {
        let (ours, theirs) = self.sides::<I, O>(cast, from, input)?;
        let ours = ours.output()?;
        let theirs = theirs.iter().map(Theirs::output).collect::<Result<Vec<_>>>()?;
        let elements = (0..ours.len()).step_by(size_of::<O>()).map(|at| at..at + size_of::<O>());
        Ok(elements.map(|at| theirs.iter().any(|t| t[at.clone()] != ours[at.clone()])).collect())
    }

    /// Prints one row of timings.
    fn race<I: Scalar, O: Scalar>(
        &self,
        label: &str,
        cast: Cast,
        from: Format,
        input: &[u8],
    ) -> Result<()> {
        let differ = self.differ::<I, O>(cast, from, input)?;
        let (len, differ) = (differ.len(), differ.iter().filter(|&&differs| differs).count());
        let (ours, [x4, x8, x16]) = self.sides::<I, O>(cast, from, input)?;
        let seconds = timing::medians(
            BUDGET,
            TURN,
            [&mut |n| ours.time(n), &mut |n| x4.time(n), &mut |n| x8.time(n), &mut |n| x16.time(n)],
        )?;
        let [ours, x4, x8, x16] = seconds.map(|seconds| seconds * 1e6);
        let ratio = x4.min(x8).min(x16) / ours;
        let times = format!("{ours:10.1} {x4:10.1} {x8:10.1} {x16:10.1}");
        Ok(writeln!(stdout(), "{label:16} {len:8} {times} {ratio:6.2} {differ:7}")?)
    }
}

/// Prints how many inputs of each kind gave different results.
fn tally(label: &str, kinds: impl Iterator<Item = &'static str>, differ: &[bool]) -> Result<()> {
    let mut counts = BTreeMap::<_, (usize, usize)>::new();
    for (kind, &differs) in kinds.zip(differ) {
        let (different, all) = counts.entry(kind).or_default();
        *different += usize::from(differs);
        *all += 1;
    }
    let counts: Vec<_> =
        counts.iter().map(|(kind, (n, all))| format!("{kind} {n}/{all}")).collect();
    Ok(writeln!(stdout(), "{label:16} {}", counts.join(", "))?)
}
