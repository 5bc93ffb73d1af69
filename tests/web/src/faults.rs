//! What goes wrong must be an error, as a panic ends the whole module.

use std::task::{Context, Waker};

use narrowcast::{Cast, Error, Format, Gpu, Job};

use crate::resident::Small;
use crate::{Result, ensure};

async fn convert(gpu: &Gpu) -> narrowcast::Result<[u8; 4]> {
    let (cast, mut codes) = (Cast::to(Format::FLOAT8_E4M3FN), [0; 4]);
    gpu.run_async(Job::convert(cast, &Small::VALUES, &mut codes)?).await?;
    Ok(codes)
}

async fn still_works(gpu: &Gpu) -> Result {
    ensure(convert(gpu).await? == Small::E4M3_CODES, "the next call gave wrong codes")
}

fn is_the_gpus_error<T>(outcome: narrowcast::Result<T>) -> Result {
    match outcome {
        Err(Error::Gpu { .. }) => Ok(()),
        Err(other) => Err(other.into()),
        Ok(_) => Err("the call succeeded".into()),
    }
}

pub async fn a_dropped_call_does_no_harm(gpu: &Gpu) -> Result {
    let polled = Box::pin(convert(gpu)).as_mut().poll(&mut Context::from_waker(Waker::noop()));
    ensure(polled.is_pending(), "the call did not wait for the browser")?;
    still_works(gpu).await
}

/// The browser reports this through an error scope, and only after the call that caused it.
pub async fn another_devices_buffer_is_an_error(gpu: &Gpu) -> Result {
    let foreign = Small::new(&Gpu::open_async().await?);
    is_the_gpus_error(gpu.prepare_async(Small::E4M3, foreign.buffers()).await)?;
    still_works(gpu).await
}

pub async fn a_lost_device_is_an_error() -> Result {
    let gpu = Gpu::open_async().await?;
    let small = Small::new(&gpu);
    still_works(&gpu).await?;
    gpu.device().destroy();
    // The first call has the last one's staging buffers, and the second makes its own.
    is_the_gpus_error(convert(&gpu).await)?;
    is_the_gpus_error(convert(&gpu).await)?;
    is_the_gpus_error(gpu.prepare_async(Small::E4M3, small.buffers()).await)
}
