// Runs a plan from `narrowcast wgsl --json --shape ...`. This is all that JavaScript needs.

const pipelines = new WeakMap();

function pipelineFor(device, kernel) {
  if (!pipelines.has(kernel)) {
    const compute = { module: device.createShaderModule({ code: kernel.source }), entryPoint: kernel.entry_point };
    pipelines.set(kernel, device.createComputePipelineAsync({ layout: "auto", compute }));
  }
  return pipelines.get(kernel);
}

function makeBuffer(device, size, usage, bytes = []) {
  const buffer = device.createBuffer({ size, usage, mappedAtCreation: true });
  new Uint8Array(buffer.getMappedRange()).set(bytes);
  buffer.unmap();
  return buffer;
}

async function readBuffer(device, buffer) {
  const staging = device.createBuffer({ size: buffer.size, usage: GPUBufferUsage.MAP_READ | GPUBufferUsage.COPY_DST });
  const encoder = device.createCommandEncoder();
  encoder.copyBufferToBuffer(buffer, 0, staging, 0, buffer.size);
  device.queue.submit([encoder.finish()]);
  await staging.mapAsync(GPUMapMode.READ);
  return new Uint8Array(staging.getMappedRange());
}

// `given` holds the starting bytes of buffers, by name. The result holds the final bytes of all.
async function runPlan(device, plan, given) {
  const buffers = {};
  for (const [name, size] of Object.entries(plan.buffers)) {
    buffers[name] = makeBuffer(device, size, GPUBufferUsage.STORAGE | GPUBufferUsage.COPY_SRC, given[name]);
  }
  const encoder = device.createCommandEncoder();
  const pass = encoder.beginComputePass();
  for (const dispatch of plan.dispatches) {
    const pipeline = await pipelineFor(device, plan.kernels[dispatch.kernel]);
    const parameters = new Uint8Array(new Uint32Array(dispatch.parameters).buffer);
    const entries = [
      { binding: 0, resource: { buffer: makeBuffer(device, parameters.length, GPUBufferUsage.UNIFORM, parameters) } },
      ...dispatch.bindings.map(({ binding, buffer, offset, size }) => (
        { binding, resource: { buffer: buffers[buffer], offset, size } }
      )),
    ];
    pass.setPipeline(pipeline);
    pass.setBindGroup(0, device.createBindGroup({ layout: pipeline.getBindGroupLayout(0), entries }));
    pass.dispatchWorkgroups(dispatch.workgroups);
  }
  pass.end();
  device.queue.submit([encoder.finish()]);
  const results = {};
  for (const [name, buffer] of Object.entries(buffers)) results[name] = await readBuffer(device, buffer);
  return results;
}
