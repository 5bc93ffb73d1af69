//! What a plan does with one tensor.

use super::storage::Storage;
use crate::files::array::Array;
use crate::files::importance::Importance;
use crate::files::layouts::ours;
use crate::files::tensor::Tensor;
use crate::files::verdict::Loader;
use crate::spec::{Block, Cast, Format, Scheme, Target};

/// What happens to a tensor. One that is quantized is dequantized first, unless it is copied.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Action {
    /// It is copied, with any scales.
    Copy,
    /// Each element is cast.
    Cast(Cast),
    /// It becomes codes and scales.
    Quantize(Scheme),
    /// It is rounded to the target, and written in the format.
    Round(Target, Format),
}

/// One tensor's part in a [`Plan`](crate::files::Plan).
#[derive(Clone, Debug)]
pub struct Step<'a> {
    /// The input's tensor.
    pub tensor: &'a Tensor,
    /// What happens to it.
    pub action: Action,
    /// Why it stays as it is where the default would convert its like, as a clause.
    pub kept: Option<&'static str>,
    /// What it is written as: its data, then any scales.
    pub(crate) arrays: Vec<Array>,
    pub(crate) adjustment: Option<Adjustment>,
    /// Which of the options' targets took it. It is 0 unless an override did.
    pub(crate) target: usize,
    pub(crate) importance: Option<Importance>,
}

impl<'a> Step<'a> {
    pub(crate) fn new(tensor: &'a Tensor, action: Action) -> Self {
        let (name, axes) = (tensor.name(), tensor.axes());
        let dense = |format| vec![Array::new(name.to_owned(), format, axes.to_vec())];
        let arrays = match (action, &tensor.scaled) {
            (Action::Copy, None) => dense(tensor.data.format),
            (Action::Copy, Some(scaled)) => ours::arrays(name, axes, scaled.scheme),
            (Action::Cast(Cast { format, .. }) | Action::Round(_, format), _) => dense(format),
            (Action::Quantize(scheme), _) => ours::arrays(name, axes, scheme),
        };
        Self { tensor, action, kept: None, adjustment: None, target: 0, importance: None, arrays }
    }

    /// The bytes that it takes in the output, with its scales.
    pub fn bytes(&self) -> u64 {
        self.arrays.iter().map(Array::bytes).sum()
    }

    /// The name of its format or scheme in the output.
    pub fn stored_as(&self) -> String {
        self.scheme().map_or_else(|| self.arrays[0].format.to_string(), Scheme::name)
    }

    pub(crate) fn is_for_comfyui(&self) -> bool {
        self.adjustment == Some(Adjustment::ComfyUi)
    }

    /// Whether it has an error to measure. Complex numbers cannot be compared with real ones.
    pub(crate) fn is_measured(&self) -> bool {
        match self.action {
            Action::Copy => false,
            Action::Cast(cast) => cast.format.is_complex() == self.tensor.format().is_complex(),
            _ => true,
        }
    }

    /// The scheme that it is quantized or rounded to, if any.
    pub(crate) fn scaled_by(&self) -> Option<Scheme> {
        match self.action {
            Action::Quantize(scheme) | Action::Round(Target::Scheme(scheme), _) => Some(scheme),
            _ => None,
        }
    }

    /// Its scheme in the output.
    pub(crate) fn scheme(&self) -> Option<Scheme> {
        match self.action {
            Action::Quantize(scheme) => Some(self.adjustment.map_or(scheme, |a| a.stored(scheme))),
            Action::Copy => self.tensor.scaled.as_ref().map(|scaled| scaled.scheme),
            _ => None,
        }
    }
}

/// A file or tensor of the input that the output does not have.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LeftOut {
    /// Its name.
    pub name: String,
    /// The reason, as a clause.
    pub why: &'static str,
}

/// A departure from a scheme's own scales, for a loader's sake.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Adjustment {
    /// The tensor's one scale is stored for each row, as vLLM's experts need.
    RepeatedScale,
    /// NVFP4's global scale is 1, because transformers drops that of experts.
    UnitGlobalScale,
    /// The arrays are in ComfyUI's layout.
    ComfyUi,
}

impl Adjustment {
    /// How a model that has quantized experts writes a tensor in `scheme`.
    pub fn of(scheme: Scheme, is_expert: bool, only: Option<Loader>) -> Option<Self> {
        match (Storage::of(scheme)?, only == Some(Loader::Transformers)) {
            // Other layers follow the experts, so that one config group describes them all.
            (Storage::Fp8Tensor, false) => Some(Self::RepeatedScale),
            (Storage::Nvfp4, true) if is_expert => Some(Self::UnitGlobalScale),
            _ => None,
        }
    }

    /// The scheme that a reader sees.
    pub fn stored(self, scheme: Scheme) -> Scheme {
        if self == Self::RepeatedScale { scheme.block(Block::ROW) } else { scheme }
    }
}
