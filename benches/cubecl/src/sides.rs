//! One cast on resident buffers, as each library does it.

use std::time::{Duration, Instant};

use cubecl::prelude::*;
use cubecl::server::Handle;
use narrowcast::wgpu::util::{BufferInitDescriptor, DeviceExt};
use narrowcast::wgpu::{self, BufferUsages};
use narrowcast::{Buffers, Gpu, Operation, Prepared};

use crate::Result;

/// narrowcast's kernel.
pub struct Ours {
    gpu: Gpu,
    prepared: Prepared,
    output: wgpu::Buffer,
}

impl Ours {
    pub fn new(gpu: &Gpu, operation: Operation, input: &[u8]) -> Result<Self> {
        let usage = BufferUsages::STORAGE | BufferUsages::COPY_SRC;
        let [input, output] =
            [input, &vec![0; operation.output_bytes() as usize]].map(|contents| {
                gpu.device().create_buffer_init(&BufferInitDescriptor {
                    label: None,
                    contents,
                    usage,
                })
            });
        let prepared = gpu.prepare(operation, Buffers::new(input.slice(..), output.slice(..)))?;
        Ok(Self { gpu: gpu.clone(), prepared, output })
    }

    /// Casts `calls` times, and waits.
    pub fn time(&self, calls: u32) -> Result<Duration> {
        let start = Instant::now();
        let mut encoder = self.gpu.device().create_command_encoder(&Default::default());
        let mut pass = encoder.begin_compute_pass(&Default::default());
        (0..calls).for_each(|_| self.prepared.record_in(&mut pass));
        drop(pass);
        self.finish(encoder)?;
        Ok(start.elapsed())
    }

    /// Casts once, and reads the result back.
    pub fn output(&self) -> Result<Vec<u8>> {
        let staging = self.gpu.device().create_buffer(&wgpu::BufferDescriptor {
            label: None,
            size: self.output.size(),
            usage: BufferUsages::MAP_READ | BufferUsages::COPY_DST,
            mapped_at_creation: false,
        });
        let mut encoder = self.gpu.device().create_command_encoder(&Default::default());
        self.prepared.record(&mut encoder);
        encoder.copy_buffer_to_buffer(&self.output, 0, &staging, 0, staging.size());
        encoder.map_buffer_on_submit(&staging, wgpu::MapMode::Read, .., drop);
        self.finish(encoder)?;
        Ok(staging.get_mapped_range(..)?.to_vec())
    }

    fn finish(&self, encoder: wgpu::CommandEncoder) -> Result<()> {
        self.gpu.queue().submit([encoder.finish()]);
        self.gpu.device().poll(wgpu::PollType::wait_indefinitely())?;
        Ok(())
    }
}

#[cube(launch_unchecked)]
fn convert<I: Scalar, O: Scalar, N: Size>(input: &[Vector<I, N>], output: &mut [Vector<O, N>]) {
    if ABSOLUTE_POS < output.len() {
        output[ABSOLUTE_POS] = Vector::cast_from(input[ABSOLUTE_POS]);
    }
}

/// cubecl's kernel, with `lanes` elements to an invocation.
pub struct Theirs {
    client: Client,
    launch: Box<dyn Fn()>,
    output: Handle,
}

impl Theirs {
    pub fn new<I: Scalar, O: Scalar>(client: &Client, lanes: usize, input: &[u8]) -> Self {
        let len = input.len() / size_of::<I>();
        let (input, output) = (client.create_from_slice(input), client.empty(len * size_of::<O>()));
        let vectors = len / lanes;
        let group = CubeDim::new(client, vectors);
        let groups = cubecl::calculate_cube_count_elemwise(client, vectors, group);
        let (on, to) = (client.clone(), output.clone());
        // SAFETY: both buffers hold `vectors` vectors, and the kernel stops there. cubecl's safe
        // launch adds bounds checks, which would slow it.
        let launch = Box::new(move || unsafe {
            let [from, to] = [&input, &to].map(|at| BufferArg::from_raw_parts(at.clone(), vectors));
            convert::launch_unchecked::<I, O>(&on, groups.clone(), group, lanes, from, to);
        });
        Self { client: client.clone(), launch, output }
    }

    /// Casts `calls` times, and waits.
    pub fn time(&self, calls: u32) -> Result<Duration> {
        let start = Instant::now();
        (0..calls).for_each(|_| (self.launch)());
        cubecl::future::block_on(self.client.sync())?;
        Ok(start.elapsed())
    }

    /// Casts once, and reads the result back.
    pub fn output(&self) -> Result<Vec<u8>> {
        (self.launch)();
        Ok(self.client.read_one(self.output.clone())?.to_vec())
    }
}
