//! The host path: `Gpu::run_async` on slices.

use narrowcast::{
    Cast, Check, Device, Format, Gpu, Job, Losses, Quantized, Scheme, Shape, Target, Values,
    ValuesMut,
};

use crate::{Result, Tensor, ensure};

/// What a tensor becomes when it is encoded, decoded again, and rounded in place.
#[derive(Default, PartialEq)]
pub struct Answers {
    pub codes: Vec<u8>,
    pub scales: Vec<u8>,
    pub tensor_scale: Option<u32>,
    pub decoded: Vec<u8>,
    pub rounded: Vec<u8>,
    pub losses: [Losses; 3],
}

impl Answers {
    async fn of(
        tensor: &Tensor,
        run: impl AsyncFn(Job<'_>) -> narrowcast::Result<Losses>,
    ) -> Result<Self> {
        let &Tensor { target, format, shape, .. } = tensor;
        let (len, values) = (shape.elements(), tensor.values()?);
        let (mut decoded, mut rounded) = (vec![0; 4 * len as usize], tensor.case.input().to_vec());
        let output = ValuesMut::new(Format::FLOAT32, &mut decoded, len)?;
        let in_place = ValuesMut::new(format, &mut rounded, len)?;
        match target {
            Target::Cast(cast) => {
                let (to, back) = (cast.format, Cast::to(Format::FLOAT32));
                let mut codes = vec![0; to.bytes_for(len) as usize];
                let losses = [
                    run(Job::convert(cast, values, ValuesMut::new(to, &mut codes, len)?)?).await?,
                    run(Job::convert(back, Values::new(to, &codes, len)?, output)?).await?,
                    run(Job::round_trip_in_place(cast, in_place)?).await?,
                ];
                Ok(Self { codes, decoded, rounded, losses, ..Self::default() })
            }
            Target::Scheme(scheme) => {
                let mut quantized = Quantized::new(scheme, shape)?;
                let losses = [
                    run(Job::quantize(values, &mut quantized)?).await?,
                    run(Job::dequantize(&quantized, output)?).await?,
                    run(Job::fake_quantize_in_place(scheme, shape, in_place)?).await?,
                ];
                let Quantized { codes, scales, tensor_scale, .. } = quantized;
                let tensor_scale = (scheme == Scheme::NVFP4).then_some(tensor_scale.to_bits());
                Ok(Self { codes, scales, tensor_scale, decoded, rounded, losses })
            }
        }
    }

    pub async fn of_the_cpu(tensor: &Tensor) -> Result<Self> {
        Self::of(tensor, async |job| Device::cpu().run(job)).await
    }
}

pub async fn matches_the_cpu(gpu: &Gpu, tensor: &Tensor) -> Result {
    let answers = Answers::of(tensor, async |job| gpu.run_async(job).await).await?;
    ensure(answers == Answers::of_the_cpu(tensor).await?, "the GPU and the CPU differ")
}

/// Tensors of 17 MB: five chunks, which is more than are in flight at once.
pub fn several_chunks() -> Result<[(Check, Tensor); 3]> {
    let tensor = |target| Tensor::new(target, Format::FLOAT32, Shape::new(1031, 4112));
    Ok([
        (Check::Off, tensor(Target::Cast(Cast::to(Format::FLOAT8_E4M3FN)))?),
        (Check::Sample, tensor(Target::Scheme(Scheme::FP8_TENSOR))?),
        (Check::Full, tensor(Target::Scheme(Scheme::NVFP4))?),
    ])
}
