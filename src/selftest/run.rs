//! Checking a device's answer to a case.

use crate::check::{Answer, Case};
use crate::run::Device;
use crate::spec::{Result, Verb};

impl Case {
    /// Fails on the first bit or count in which the device differs: a GPU from the CPU kernels,
    /// or those from the reference.
    pub fn check(&self, device: &Device) -> Result<()> {
        let job = self.job(&mut []);
        let expected = Answer::of(&job, false, |job| Ok(device.oracle()(job)))?;
        let same_format = matches!(self.operation.verb, Verb::RoundTrip(_) | Verb::FakeQuantize(_));
        for in_place in [false, true].into_iter().filter(|&in_place| same_format || !in_place) {
            let mut answer =
                Answer::of(&job, in_place, |job| device.execute_or_fail(job, self.is_counted()))?;
            if !self.is_counted() {
                answer.losses = expected.losses;
            }
            expected.compare(&job, 0, answer.view(), || device.name())?;
        }
        Ok(())
    }
}
