//! The loaders' rules, for transformers 5.27 with compressed-tensors 0.21, and for vLLM 0.36.
//!
//! `scripts/checkpoints/loaders.py` checks them against both.

use crate::files::plan::storage::Storage::{
    self, Fp8Block, Fp8Group, Fp8Row, Fp8Tensor, Mxfp4, Mxfp8, Nvfp4, W4a16, W4a16Asym, W8a8,
};
use crate::files::verdict::Loader::{self, Transformers, Vllm};
use crate::files::verdict::Outcome::{self, Fails, Garbage, Runs};
use crate::spec::Format;

/// The formats of unscaled weights that both loaders convert to the model's dtype.
pub const DENSE_FORMATS: [Format; 5] =
    [Format::FLOAT32, Format::FLOAT16, Format::BFLOAT16, Format::FLOAT64, Format::FLOAT8_E4M3FN];

/// The sizes of group that vLLM's usual int4 kernel, Marlin, takes.
pub const GROUP_SIZES: [u64; 3] = [128, 64, 32];

/// What must be true of a tensor for a rule to apply.
#[derive(Clone, Copy, Debug)]
pub enum When {
    Always,
    /// It is quantized, in a file that has no config.
    LoneFile,
    /// It is a 6-bit float, or a 4-bit float with an odd last axis.
    NoTorchDtype,
    /// It is an unscaled 4-bit float, in a folder.
    BareFloat4,
    /// The model computes in another format than bfloat16.
    NotBfloat16,
    /// Its rows end in part of a group.
    RaggedRows,
    /// Its groups are neither whole rows nor of 32, 64 or 128.
    RareGroupSize,
    /// A block would lie across two of the layers that vLLM fuses it with.
    BlockAcrossFusedLayers,
    /// Layers that vLLM fuses it with are stored in another way.
    MixedFusedLayers,
    /// It is packed, in an architecture whose own code reads its layers' weights.
    PackedButRead,
    /// It is an expert's own matrix, in a dense model of which transformers needs the stacks.
    UnstackedExpert,
    /// It is not an expert's.
    NotExpert,
    Expert,
    /// It is an expert's, and its scale is not repeated for each row.
    ExpertWithOneScale,
    /// It is an expert's, with a global scale of its own.
    ExpertWithGlobalScale,
    /// It is an expert's, with a global scale of 1, and the model computes in float16.
    ExpertWithUnitScaleInFloat16,
    /// It is an expert's, and some layer's rows end in part of a block.
    ExpertBesideRaggedRows,
    /// It is an expert's, and other experts are in another scheme.
    ExpertInAnotherScheme,
    /// It is in the config's first group, and some expert of the model is not quantized.
    BesideDenseExperts,
    /// Another matrix of its layer's experts is stored in another way.
    MixedExpertMatrices,
    /// The same matrix of another expert in its layer is stored in another way.
    MixedExperts,
}

pub struct Rule {
    pub loaders: &'static [Loader],
    /// The tensor's storage must be one of these, if there are any.
    pub storages: &'static [Storage],
    pub when: When,
    pub outcome: Outcome,
    pub why: &'static str,
    pub cure: Option<&'static str>,
}

const BOTH: &[Loader] = &Loader::ALL;
const WHOLE_EXPERTS: Option<&str> = Some("select all of a layer's experts or none");

/// A loader runs whatever no rule applies to.
pub const RULES: &[Rule] = &[
    Rule {
        loaders: BOTH,
        storages: &[],
        when: When::LoneFile,
        outcome: Fails,
        why: "a lone file has no config to describe its scales",
        cure: None,
    },
    Rule {
        loaders: BOTH,
        storages: &[],
        when: When::NoTorchDtype,
        outcome: Fails,
        why: "PyTorch reads no 6-bit floats, and 4-bit floats only in pairs along the last axis",
        cure: Some("choose a scheme such as mxfp8 or mxfp4"),
    },
    Rule {
        loaders: BOTH,
        storages: &[],
        when: When::BareFloat4,
        outcome: Fails,
        why: "PyTorch cannot widen unscaled 4-bit floats",
        cure: Some("choose a scheme such as nvfp4"),
    },
    Rule {
        loaders: BOTH,
        storages: &[W4a16, W4a16Asym],
        when: When::RaggedRows,
        outcome: Fails,
        why: "it needs rows of whole groups",
        cure: Some("leave that tensor out, or choose smaller groups, as in int4/1x32/bf16"),
    },
    Rule {
        loaders: BOTH,
        storages: &[Fp8Group, Mxfp8, Mxfp4, Nvfp4],
        when: When::RaggedRows,
        outcome: Fails,
        why: "it needs rows of whole groups",
        cure: Some("leave that tensor out, or choose a group size that divides its rows"),
    },
    Rule {
        loaders: &[Transformers],
        storages: &[],
        when: When::PackedButRead,
        outcome: Fails,
        why: "its code for this architecture needs weights that are not packed",
        cure: Some("choose an 8-bit scheme"),
    },
    Rule {
        loaders: &[Transformers],
        storages: &[],
        when: When::UnstackedExpert,
        outcome: Garbage,
        why: "it takes this architecture's experts as separate matrices only in a quantized model",
        cure: None,
    },
    Rule {
        loaders: &[Transformers],
        storages: &[Nvfp4],
        when: When::ExpertWithGlobalScale,
        outcome: Garbage,
        why: "it drops the global scale of NVFP4 experts",
        cure: None,
    },
    Rule {
        loaders: &[Transformers],
        storages: &[W4a16Asym],
        when: When::ExpertInAnotherScheme,
        outcome: Garbage,
        why: "it reads all the experts of a model in one scheme, and so drops these zero points",
        cure: Some("give every expert the same scheme"),
    },
    Rule {
        loaders: &[Transformers],
        storages: &[],
        when: When::ExpertInAnotherScheme,
        outcome: Fails,
        why: "it reads all the experts of a model in one scheme",
        cure: Some("give every expert the same scheme"),
    },
    Rule {
        loaders: &[Transformers],
        storages: &[W4a16Asym],
        when: When::Expert,
        outcome: Fails,
        why: "it drops the zero points of experts",
        cure: None,
    },
    Rule {
        loaders: &[Transformers],
        storages: &[W8a8],
        when: When::Expert,
        outcome: Fails,
        why: "it does not read int8 experts",
        cure: None,
    },
    Rule {
        loaders: &[Transformers],
        storages: &[Fp8Group, Fp8Block, Mxfp8],
        when: When::Expert,
        outcome: Fails,
        why: "it takes 8-bit experts only with a scale for each tensor or row",
        cure: None,
    },
    Rule {
        loaders: &[Transformers],
        storages: &[Fp8Tensor, Fp8Row, Mxfp4, Nvfp4, W4a16],
        when: When::MixedExperts,
        outcome: Garbage,
        why: "it stacks a layer's experts, and only some are quantized",
        cure: WHOLE_EXPERTS,
    },
    Rule {
        loaders: &[Transformers],
        storages: &[Mxfp4, Nvfp4, W4a16],
        when: When::MixedExpertMatrices,
        outcome: Garbage,
        why: "it drops the dense matrices of 4-bit experts",
        cure: WHOLE_EXPERTS,
    },
    Rule {
        loaders: &[Transformers],
        storages: &[Mxfp4, Nvfp4, W4a16, W4a16Asym, W8a8],
        when: When::BesideDenseExperts,
        outcome: Fails,
        why: "it takes all the experts of a 4-bit or int8 model to be quantized",
        cure: Some("select the experts too"),
    },
    Rule {
        loaders: &[Transformers],
        storages: &[Mxfp8, Mxfp4, Nvfp4],
        when: When::NotBfloat16,
        outcome: Fails,
        why: "it unpacks these weights to bfloat16, which is not the model's dtype",
        cure: Some("load it with dtype=\"bfloat16\", or cast it to bf16 first"),
    },
    Rule {
        loaders: &[Vllm],
        storages: &[Fp8Group],
        when: When::Always,
        outcome: Fails,
        why: "it has no fp8 scheme with float scales by group",
        cure: None,
    },
    Rule {
        loaders: &[Vllm],
        storages: &[Fp8Tensor],
        when: When::ExpertWithOneScale,
        outcome: Fails,
        why: "its fp8 experts take activations by token only with a scale for each row",
        cure: None,
    },
    Rule {
        loaders: &[Vllm],
        storages: &[],
        when: When::MixedExperts,
        outcome: Garbage,
        why: "it reads all of a layer's experts as it reads the first, and they are not stored alike",
        cure: WHOLE_EXPERTS,
    },
    Rule {
        loaders: &[Vllm],
        storages: &[],
        when: When::MixedExpertMatrices,
        outcome: Fails,
        why: "only some of an expert's matrices are in this scheme",
        cure: WHOLE_EXPERTS,
    },
    Rule {
        loaders: &[Vllm],
        storages: &[],
        when: When::MixedFusedLayers,
        outcome: Fails,
        why: "it fuses layers such as q_proj, k_proj and v_proj, and they are not stored alike",
        cure: Some("select all of such a group or none"),
    },
    Rule {
        loaders: &[Vllm],
        storages: &[Fp8Block],
        when: When::BlockAcrossFusedLayers,
        outcome: Fails,
        why: "it fuses layers, and one of them ends in part of a block",
        cure: None,
    },
    Rule {
        loaders: &[Vllm],
        storages: &[Fp8Block],
        when: When::ExpertBesideRaggedRows,
        outcome: Fails,
        why: "its fp8 experts need fp8 activations, which need every row to hold whole blocks",
        cure: None,
    },
    Rule {
        loaders: &[Vllm],
        storages: &[Nvfp4],
        when: When::ExpertWithUnitScaleInFloat16,
        outcome: Garbage,
        why: "in float16, it zeroes the small scales of experts whose global scale is 1",
        cure: None,
    },
    Rule {
        loaders: &[Vllm],
        storages: &[W4a16, W4a16Asym],
        when: When::RareGroupSize,
        outcome: Runs,
        why: "it needs another kernel than its usual one, which takes groups of 32, 64 or 128",
        cure: None,
    },
    Rule {
        loaders: &[Vllm],
        storages: &[Mxfp8],
        when: When::Always,
        outcome: Runs,
        why: "it may round activations to MXFP8 too",
        cure: None,
    },
    Rule {
        loaders: &[Vllm],
        storages: &[Mxfp4],
        when: When::NotExpert,
        outcome: Runs,
        why: "it may round activations to MXFP4 too",
        cure: None,
    },
];
