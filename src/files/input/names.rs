//! What the files of a model folder are called.

use std::path::Path;

use super::variants;

pub const CONFIG: &str = "config.json";
pub const MODELOPT_CONFIG: &str = "hf_quant_config.json";
pub const ADAPTER_CONFIG: &str = "adapter_config.json";
pub const INDEX: &str = "model.safetensors.index.json";
/// Subfolders that lie deeper than this are not searched.
pub const MAX_DEPTH: usize = 8;
const WEIGHT_EXTENSIONS: &str = "safetensors sft bin pt pth ckpt pkl h5 keras msgpack onnx \
    onnx_data gguf ggml tflite ot npy npz pb mlmodel engine nemo";

/// Whether its extension is one of the words in `among`.
pub fn has_extension(path: &Path, among: &str) -> bool {
    path.extension().is_some_and(|found| among.split(' ').any(|e| found.eq_ignore_ascii_case(e)))
}

/// Whether its name is that of a file of weights, in any format, or of their index.
pub fn is_weights(path: &Path) -> bool {
    let name = variants::split(&path.file_name().unwrap_or_default().to_string_lossy()).0;
    has_extension(name.strip_suffix(".index.json").map_or(path, Path::new), WEIGHT_EXTENSIONS)
}

/// Whether its name is that of the weights of an adapter, such as a LoRA.
pub fn is_adapter(name: &str) -> bool {
    let starts = ["adapter_model.", "adapter.", "pytorch_lora_weights."];
    starts.iter().any(|start| name.starts_with(start)) && is_weights(name.as_ref())
}
