//! One thing to time: an operation, random data for it, and room for its result.

use anyhow::Result;
use narrowcast::wgsl::{Options, Plan};
use narrowcast::{Cast, Format, Job, Operation, Overflow, Scales, Scaling, Shape, Target};

use crate::cli::options::LayoutOptions;

/// Which way values go between their own format and a target.
#[derive(Clone, Copy, PartialEq)]
pub enum Direction {
    Encode,
    /// Only a scheme is decoded.
    Decode,
    RoundTrip,
}

/// What the input holds.
#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Data {
    /// Bell-shaped values
    Random,
    /// Those values after going to the target and back
    Quantized,
    /// Those values rounded to bfloat16
    Bfloat16,
}

pub struct Workload {
    pub format: Format,
    pub target: Target,
    pub direction: Direction,
    pub shape: Shape,
    /// The operation as it is run, with its layout.
    operation: Operation,
    pub input: Bytes,
    pub output: Bytes,
    /// These are empty unless a scheme is encoded or decoded.
    pub scales: Bytes,
    pub tensor_scale: f32,
}

impl Workload {
    pub fn new(format: Format, target: Target, direction: Direction, shape: Shape) -> Result<Self> {
        let operation = operation(format, target, direction, shape);
        let mut work = Self {
            format,
            target,
            direction,
            shape,
            operation,
            input: Bytes::new(operation.input_bytes())?,
            output: Bytes::new(operation.output_bytes())?,
            scales: Bytes::new(if direction == Direction::RoundTrip {
                0
            } else {
                operation.scales_bytes()
            })?,
            tensor_scale: 1.0,
        };
        if direction == Direction::Decode {
            let mut there = Self::new(Format::BFLOAT16, target, Direction::Encode, shape)?;
            there.run(|job| narrowcast::Device::cpu().run(job))?;
            (work.input, work.scales, work.tensor_scale) =
                (there.output, there.scales, there.tensor_scale);
        } else {
            fill_randomly(format, shape.elements(), &mut work.input)?;
        }
        Ok(work)
    }

    /// Rounds the random input as `data` says.
    pub fn holding(mut self, data: Data) -> Result<Self> {
        let through = match (data, self.target) {
            (Data::Random, _) => return Ok(self),
            (Data::Bfloat16, _) => Target::Cast(Cast::to(Format::BFLOAT16)),
            // Delayed scaling settles on the input's own amax.
            (Data::Quantized, Target::Scheme(scheme)) if scheme.scaling == Scaling::Delayed => {
                Target::Scheme(scheme.scaling(Scaling::Dynamic))
            }
            (Data::Quantized, target) => target,
        };
        let operation = through.round_trip(self.format, self.shape);
        narrowcast::Device::cpu().run(Job::from_bytes(
            operation,
            None,
            &mut self.input,
            Scales::None,
        )?)?;
        Ok(self)
    }

    pub fn operation(&self) -> Operation {
        self.operation
    }

    /// Gives the work another layout. Random bytes repeat to fill the larger arrays.
    pub fn laid_out(mut self, layout: LayoutOptions) -> Result<Self> {
        self.operation = layout.apply(self.operation);
        Plan::new(self.operation, Options::default())?;
        let scales_bytes = if self.scales.is_empty() { 0 } else { self.operation.scales_bytes() };
        let sizes = [self.operation.input_bytes(), self.operation.output_bytes(), scales_bytes];
        for (bytes, size) in
            [&mut self.input, &mut self.output, &mut self.scales].into_iter().zip(sizes)
        {
            if size != bytes.len() as u64 {
                let dense = std::mem::replace(bytes, Bytes::new(size)?);
                bytes
                    .chunks_mut(dense.len())
                    .for_each(|part| part.copy_from_slice(&dense[..part.len()]));
            }
        }
        Ok(self)
    }

    /// The bytes of input that are read, which leaves out the gaps between rows.
    pub fn input_bytes(&self) -> usize {
        self.operation.input_format().bytes_for(self.shape.elements()) as usize
    }

    /// The bytes read, and the bytes written.
    pub fn traffic(&self) -> (usize, usize) {
        match self.direction {
            Direction::Decode => (self.input_bytes() + self.scales.len(), self.output.len()),
            _ => (self.input_bytes(), self.output.len() + self.scales.len()),
        }
    }

    /// Does the work once, with all the checks of a user's call.
    pub fn run<T>(&mut self, run: impl FnOnce(Job<'_>) -> narrowcast::Result<T>) -> Result<T> {
        let operation = self.operation();
        let scales = Scales::Write(&mut self.scales, &mut self.tensor_scale);
        Ok(run(Job::from_bytes(operation, Some(&self.input), &mut self.output, scales)?)?)
    }
}

fn operation(format: Format, target: Target, direction: Direction, shape: Shape) -> Operation {
    match direction {
        Direction::Encode => target.encode(format, shape),
        Direction::Decode => target.decode(format, shape),
        Direction::RoundTrip => target.round_trip(format, shape),
    }
}

/// Bytes that start on a cache line, as tensor libraries' do.
pub struct Bytes {
    lines: Vec<Line>,
    len: usize,
}

#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C, align(64))]
pub struct Line(pub [u64; 8]);

impl Bytes {
    pub fn new(len: u64) -> Result<Self> {
        let lines = usize::try_from(len.div_ceil(64)).ok();
        let lines = lines.and_then(|lines| bytemuck::allocation::try_zeroed_vec(lines).ok());
        let too_many = || anyhow::anyhow!("{len} bytes do not fit in memory; try fewer elements");
        Ok(Self { lines: lines.ok_or_else(too_many)?, len: len as usize })
    }

    pub fn lines(&mut self) -> &mut [Line] {
        &mut self.lines
    }
}

impl std::ops::Deref for Bytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &bytemuck::cast_slice(&self.lines)[..self.len]
    }
}

impl std::ops::DerefMut for Bytes {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut bytemuck::cast_slice_mut(&mut self.lines)[..self.len]
    }
}

/// Fills `bytes` with bell-shaped values of deviation 1, or 30 for integers. They repeat after
/// 2^20, which no predictor or memory compression spans.
fn fill_randomly(format: Format, len: u64, bytes: &mut [u8]) -> Result<()> {
    let deviation = if format.as_integer().is_some() { 30.0 } else { 1.0 };
    let is_signed = format.as_float().is_none_or(|float| float.is_signed());
    let mut state = 0u64;
    let mut uniform = || {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (state >> 11) as f64 / (1u64 << 53) as f64 - 0.5
    };
    let values: Vec<f64> = (0..len.min(1 << 20))
        .map(|_| 2.0 * deviation * (uniform() + uniform() + uniform()))
        .map(|value| if is_signed { value } else { value.abs() })
        .collect();
    let cast = Cast::to(format).overflow(Overflow::Clamp);
    let (codes, _) = narrowcast::convert_to_vec::<u8>(cast, &values)?;
    for part in bytes.chunks_mut(codes.len().max(1)) {
        part.copy_from_slice(&codes[..part.len()]);
    }
    Ok(())
}
