//! The resident path: prepare, record and read back, on buffers of the caller's.

use futures_intrusive::channel::shared::oneshot_channel;
use narrowcast::wgpu::util::{BufferInitDescriptor, DeviceExt};
use narrowcast::wgpu::{Buffer, BufferUsages as Usages, MapMode};
use narrowcast::wgsl::State;
use narrowcast::{Buffers, Cast, Check, Format, Gpu, Operation, Prepared};

use crate::host::Answers;
use crate::{Result, Tensor, ensure};

fn buffer(gpu: &Gpu, contents: &[u8], usage: Usages) -> Buffer {
    gpu.device().create_buffer_init(&BufferInitDescriptor { label: None, contents, usage })
}

fn upload(gpu: &Gpu, bytes: &[u8]) -> Buffer {
    buffer(gpu, bytes, Usages::STORAGE | Usages::COPY_SRC)
}

fn zeros(gpu: &Gpu, bytes: u64) -> Buffer {
    upload(gpu, &vec![0; bytes.max(4) as usize])
}

fn submit(gpu: &Gpu, steps: &[&Prepared]) {
    let mut encoder = gpu.device().create_command_encoder(&Default::default());
    steps.iter().for_each(|step| step.record(&mut encoder));
    gpu.queue().submit([encoder.finish()]);
}

async fn download(gpu: &Gpu, source: &Buffer) -> Result<Vec<u8>> {
    let size = source.size();
    let staging = buffer(gpu, &vec![0; size as usize], Usages::MAP_READ | Usages::COPY_DST);
    let mut encoder = gpu.device().create_command_encoder(&Default::default());
    encoder.copy_buffer_to_buffer(source, 0, &staging, 0, size);
    gpu.queue().submit([encoder.finish()]);
    let (sender, receiver) = oneshot_channel();
    staging.map_async(MapMode::Read, .., move |mapped| drop(sender.send(mapped)));
    receiver.receive().await.ok_or("the mapping was dropped")??;
    Ok(staging.get_mapped_range(..)?.to_vec())
}

/// Encodes with counters, then decodes and rounds in place without, all in one submission.
pub async fn matches_the_cpu(gpu: &Gpu, tensor: &Tensor) -> Result {
    let &Tensor { target, format, shape, ref case } = tensor;
    let (encode, decode) = (case.operation(), target.decode(Format::FLOAT32, shape));
    let [input, rounded] = [(); 2].map(|()| upload(gpu, case.input()));
    let [codes, scales, state, decoded] =
        [encode.output_bytes(), encode.scales_bytes(), State::BYTES, decode.output_bytes()]
            .map(|bytes| zeros(gpu, bytes));
    let between = |from: &Buffer, to: &Buffer| {
        Buffers::new(from.slice(..), to.slice(..)).scales(scales.slice(..)).state(state.slice(..))
    };
    let encode = gpu.prepare_async(encode, between(&input, &codes).count_losses()).await?;
    let decode = gpu.prepare_async(decode, between(&codes, &decoded)).await?;
    let in_place = Buffers::in_place(rounded.slice(..));
    let round = gpu.prepare_async(target.round_trip(format, shape), in_place).await?;
    submit(gpu, &[&encode, &decode, &round]);

    let expected = Answers::of_the_cpu(tensor).await?;
    for (name, buffer, bytes) in [
        ("codes", codes, expected.codes),
        ("scales", scales, expected.scales),
        ("decoded values", decoded, expected.decoded),
        ("rounded values", rounded, expected.rounded),
    ] {
        ensure(download(gpu, &buffer).await?.starts_with(&bytes), &format!("the {name} differ"))?;
    }
    let state: State = bytemuck::pod_read_unaligned(&download(gpu, &state).await?);
    let same_scale = expected.tensor_scale.is_none_or(|bits| bits == state.tensor_scale.to_bits());
    ensure(same_scale && state.losses() == expected.losses[0], "the state differs")
}

/// Four numbers on a GPU, with room for their 8-bit codes.
pub struct Small {
    gpu: Gpu,
    input: Buffer,
    output: Buffer,
}

impl Small {
    pub const VALUES: [f32; 4] = [1.0, -2.0, 448.0, 0.5];
    pub const E4M3: Operation = Self::to(Format::FLOAT8_E4M3FN);
    pub const E4M3_CODES: [u8; 4] = [0x38, 0xC0, 0x7E, 0x30];
    const E5M2: Operation = Self::to(Format::FLOAT8_E5M2);
    const E5M2_CODES: [u8; 4] = [0x3C, 0xC0, 0x5F, 0x38];

    const fn to(format: Format) -> Operation {
        Operation::convert(Cast::to(format), Format::FLOAT32, 4)
    }

    pub fn new(gpu: &Gpu) -> Self {
        let input = upload(gpu, bytemuck::bytes_of(&Self::VALUES));
        Self { gpu: gpu.clone(), input, output: zeros(gpu, 4) }
    }

    pub fn buffers(&self) -> Buffers {
        Buffers::new(self.input.slice(..), self.output.slice(..))
    }

    async fn gives(&self, prepared: &Prepared, expected: [u8; 4]) -> Result {
        submit(&self.gpu, &[prepared]);
        let codes = download(&self.gpu, &self.output).await?;
        ensure(codes == expected, &format!("got {codes:X?}, and not {expected:X?}"))
    }
}

fn points_to<T>(refusal: narrowcast::Result<T>, call: &str) -> Result {
    let message = refusal.err().ok_or("a kernel was used before it was verified")?.to_string();
    ensure(message.contains(call), &format!("{message:?} does not name {call}"))
}

pub async fn blocking_needs_a_verified_kernel() -> Result {
    let gpu = Gpu::open_async().await?;
    let small = Small::new(&gpu);
    points_to(gpu.prepare(Small::E4M3, small.buffers()), "prepare_async")?;

    let unchecked = gpu.clone().cross_check(Check::Off).prepare(Small::E5M2, small.buffers())?;
    small.gives(&unchecked, Small::E5M2_CODES).await?;
    points_to(gpu.prepare(Small::E5M2, small.buffers()), "prepare_async")?;

    gpu.prepare_async(Small::E4M3, small.buffers()).await?;
    small.gives(&gpu.prepare(Small::E4M3, small.buffers())?, Small::E4M3_CODES).await
}

pub async fn updates() -> Result {
    let gpu = Gpu::open_async().await?;
    let small = Small::new(&gpu);
    let mut prepared = gpu.prepare_async(Small::E4M3, small.buffers()).await?;
    points_to(prepared.update(Small::E5M2), "update_async")?;
    small.gives(&prepared, Small::E4M3_CODES).await?;
    prepared.update_async(Small::E5M2).await?;
    small.gives(&prepared, Small::E5M2_CODES).await?;
    prepared.update(Small::E4M3)?;
    prepared.set_seed(7)?;
    small.gives(&prepared, Small::E4M3_CODES).await
}
