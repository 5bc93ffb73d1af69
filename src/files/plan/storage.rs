//! The schemes that a model folder can be written in.

use crate::files::document::{Members, members};
use crate::files::error::{Error, Result};
use crate::files::layouts::layout::{scale_format, short_scale};
use crate::files::layouts::ours::stores_like;
use crate::files::message::{Message, Setting, message};
use crate::files::tensor::Tensor;
use crate::spec::{Block, Format, Scheme};

/// A way of storing weights that a config can describe.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Storage {
    Fp8Tensor,
    Fp8Row,
    Fp8Group,
    Fp8Block,
    Mxfp8,
    Mxfp4,
    Nvfp4,
    W4a16,
    W4a16Asym,
    W8a8,
}

use Storage::{Fp8Block, Fp8Group, Fp8Row, Fp8Tensor, Mxfp4, Mxfp8, Nvfp4, W4a16, W4a16Asym, W8a8};

impl Storage {
    pub const ALL: [Self; 10] =
        [Fp8Tensor, Fp8Row, Fp8Group, Fp8Block, Mxfp8, Mxfp4, Nvfp4, W4a16, W4a16Asym, W8a8];

    pub fn of(scheme: Scheme) -> Option<Self> {
        if scheme.element.as_integer().is_some() {
            let has_short_scales = scale_format(scheme).bits() == 16;
            return match (scheme.element, scheme.has_zero_points()) {
                _ if !has_short_scales || scheme.block.rows != 1 => None,
                (Format::INT4, false) => Some(W4a16),
                (Format::INT4, true) => Some(W4a16Asym),
                (_, false) if scheme.block == Block::ROW => Some(W8a8),
                _ => None,
            };
        } else if (scheme.element, scheme.scale.format())
            != (Format::FLOAT8_E4M3FN, Format::FLOAT32)
        {
            return [Mxfp8, Mxfp4, Nvfp4].into_iter().find(|s| stores_like(scheme, s.scheme()));
        }
        match scheme.block {
            Block::TENSOR => Some(Fp8Tensor),
            Block::ROW => Some(Fp8Row),
            Block { rows: 1, .. } => Some(Fp8Group),
            Block { rows, columns } => (rows.max(columns) != Block::ALL).then_some(Fp8Block),
        }
    }

    /// The storage of `scheme`, which a model folder must have.
    pub fn required(scheme: Scheme) -> Result<Self> {
        Self::of(scheme).ok_or_else(|| {
            let name = scheme.name();
            let known = Self::ALL.map(|storage| storage.scheme().to_string()).join(", ");
            Error::refused(message![
                format!(
                    "no loader takes a model folder in {name}; choose one of {known}, or \
                 use "
                ),
                Setting::FakeQuant
            ])
        })
    }

    /// Its usual scheme.
    pub fn scheme(self) -> Scheme {
        match self {
            Fp8Tensor => Scheme::FP8_TENSOR,
            Fp8Row => Scheme::FP8_ROW,
            Fp8Group => Scheme::FP8_GROUP,
            Fp8Block => Scheme::FP8_BLOCK,
            Mxfp8 => Scheme::MXFP8,
            Mxfp4 => Scheme::MXFP4,
            Nvfp4 => Scheme::NVFP4,
            W4a16 => Scheme::W4A16,
            W4a16Asym => Scheme::W4A16_ASYM,
            W8a8 => Scheme::W8A8,
        }
    }

    /// compressed-tensors' name for it, and its description of weights in such blocks.
    pub fn describe(self, Block { rows, columns }: Block) -> (&'static str, Members) {
        let grouped = |strategy: &str, dtype: &str| members!({ "strategy": strategy, "group_size": columns, "scale_dtype": dtype });
        let float = "float-quantized";
        match self {
            Fp8Tensor => (float, members!({ "strategy": "tensor" })),
            Fp8Row => (float, members!({ "strategy": "channel" })),
            Fp8Group => (float, members!({ "strategy": "group", "group_size": columns })),
            Fp8Block => {
                (float, members!({ "strategy": "block", "block_structure": [rows, columns] }))
            }
            Mxfp8 => ("mxfp8-quantized", grouped("group", "torch.uint8")),
            Mxfp4 => ("mxfp4-pack-quantized", grouped("group", "torch.uint8")),
            Nvfp4 => ("nvfp4-pack-quantized", grouped("tensor_group", "torch.float8_e4m3fn")),
            W4a16 | W4a16Asym if columns == Block::ALL => {
                ("pack-quantized", members!({ "strategy": "channel" }))
            }
            W4a16 | W4a16Asym => {
                ("pack-quantized", members!({ "strategy": "group", "group_size": columns }))
            }
            W8a8 => ("int-quantized", members!({ "strategy": "channel" })),
        }
    }
}

/// `scheme` as a folder holds it for a model that computes in `dtype`.
///
/// Loaders convert the scales of integers to that dtype, and must not round them. A float32 model
/// keeps bfloat16 scales: transformers widens them, and vLLM runs the model in bfloat16.
pub fn for_model(scheme: Scheme, dtype: Format) -> Scheme {
    let has_short_scales = Storage::of(scheme).is_some() && scale_format(scheme).bits() == 16;
    let format = if dtype == Format::FLOAT16 { dtype } else { Format::BFLOAT16 };
    let scale = short_scale(format, scheme.has_zero_points()).filter(|_| has_short_scales);
    scheme.scale(scale.unwrap_or(scheme.scale))
}

/// Whether the tensor's rows end in part of one of the scheme's blocks.
pub fn is_ragged(tensor: &Tensor, scheme: Scheme) -> bool {
    let group = scheme.block.columns;
    group != Block::ALL && !tensor.shape().columns.is_multiple_of(group)
}
