//! The importance file, which says how much each input channel of each weight matters.

use std::collections::HashMap;
use std::{ops::Range, path::Path, slice, sync::Arc};

use super::array::{Array, Kind};
use super::error::{Error, Result};
use super::input::reader::Reader;
use super::input::shard::{Shard, open_file};
use super::tensor::Tensor;
use crate::spec::Format;

/// One weight's entry. It stays on the disk, as a large model's entries take gigabytes.
#[derive(Clone, Debug)]
pub struct Importance {
    file: Arc<Shard>,
    array: Array,
}

impl Importance {
    /// The file at `path`, and its entries by name.
    pub fn open(path: &Path) -> Result<(Shard, HashMap<String, Self>)> {
        let (shard, arrays) = open_file(path, Kind::Safetensors, None)?;
        let file = Arc::new(shard.clone());
        let entry = |array: Array| (array.name.clone(), Self { file: file.clone(), array });
        Ok((shard, arrays.into_iter().map(entry).collect()))
    }

    /// Fails unless it has one float32 for each column of `weight`, finite and not negative.
    pub fn check(&self, weight: &Tensor) -> Result<()> {
        const STEP: u64 = 1 << 16;
        let (Array { name, format, axes, .. }, columns) = (&self.array, weight.shape().columns);
        let invalid = |problem| Err(Error::invalid(&self.file.path, problem));
        if *format != Format::FLOAT32 || *axes != [columns] {
            return invalid(format!(
                "its {name} is {format} {axes:?}, but must be float32 [{columns}]: one number for \
                 each input channel of that weight"
            ));
        }
        for start in (0..columns).step_by(STEP as usize) {
            let mut channels = (start..).zip(self.read(start..columns.min(start + STEP))?);
            if let Some((at, value)) = channels.find(|(_, v)| !(0.0..=f32::MAX).contains(v)) {
                return invalid(format!(
                    "channel {at} of its {name} is {value}, but must be finite and not negative"
                ));
            }
        }
        Ok(())
    }

    /// The importance of some channels.
    pub fn read(&self, channels: Range<u64>) -> Result<Vec<f32>> {
        let mut bytes = Vec::new();
        Reader::new(slice::from_ref(&self.file)).elements(&self.array, channels, &mut bytes)?;
        Ok(bytes.as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes)).collect())
    }
}
