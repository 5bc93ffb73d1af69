//! Files for ComfyUI, and its NVFP4.

use narrowcast::files::{self, Checkpoint, Patterns};
use safetensors::Dtype::{F8_E4M3, F32, U8};

use crate::support::*;

const LAYER: &str = "double_blocks.0.img_attn.proj";

fn name(suffix: &str) -> String {
    format!("{LAYER}.{suffix}")
}

/// A file with one layer of Flux.
fn flux(shape: &[usize]) -> Scratch {
    let dir = Scratch::new();
    dir.save("in.safetensors", &named([(&name("weight"), weights(shape, 1))]));
    dir
}

/// The layers that have a marker.
fn marked(dir: &Scratch, options: &str) -> Vec<String> {
    let options = to(&format!("{options} --for=comfyui --force"));
    dir.convert("in.safetensors", "out.safetensors", &options).unwrap();
    let names = dir.load("out.safetensors").into_keys();
    names.filter_map(|name| Some(name.strip_suffix(".comfy_quant")?.to_owned())).collect()
}

#[test]
fn nvfp4_has_swapped_nibbles_and_tiled_scales() {
    // Slabs of 56 rows share tiles, and the tiles overhang on both axes.
    let (rows, columns) = (272, 129);
    let dir = flux(&[rows, columns * 16]);
    dir.convert("in.safetensors", "ours.safetensors", &to("nvfp4")).unwrap();
    assert_eq!(marked(&dir, "nvfp4"), [LAYER]);
    let (ours, theirs) = (dir.load("ours.safetensors"), dir.load("out.safetensors"));
    let swapped: Vec<_> =
        ours[&name("weight_packed")].bytes.iter().map(|b| b % 16 * 16 + b / 16).collect();
    assert!(theirs[&name("weight")] == array(U8, &[rows, columns * 8], swapped));
    let mut tiled = vec![0; 384 * 132];
    for (at, &scale) in ours[&name("weight_scale")].bytes.iter().enumerate() {
        let (r, c) = (at / columns, at % columns);
        tiled[(r / 128 * 33 + c / 4) * 512 + r % 32 * 16 + r % 128 / 32 * 4 + c % 4] = scale;
    }
    assert!(theirs[&name("weight_scale")] == array(F8_E4M3, &[384, 132], tiled));
    let scale = &theirs[&name("weight_scale_2")];
    assert_eq!((scale.dtype, scale.shape.len()), (F32, 0));
    assert_eq!([1.0 / scale.floats()[0]], *ours[&name("weight_global_scale")].floats());
    assert_eq!(theirs[&name("comfy_quant")].bytes, br#"{"format":"nvfp4"}"#);
    assert!(!dir.metadata("out.safetensors").contains_key("narrowcast"));
}

#[test]
fn both_schemes_read_back_with_the_reported_error() {
    let dir = flux(&[272, 2064]);
    for (scheme, expected) in [("fp8-tensor", 0.02..0.03), ("nvfp4", 0.07..0.11)] {
        let options = to(&format!("{scheme} --for=comfyui --force"));
        let error =
            dir.convert("in.safetensors", "out.safetensors", &options).unwrap().relative_rms();
        let [a, b] = ["in", "out"].map(|n| Checkpoint::open(dir.path(&format!("{n}.safetensors"))));
        let (a, b) = (a.unwrap(), b.unwrap());
        let rows = files::compare(&a, &b, &Patterns::default(), &()).unwrap();
        let found = rows[0].difference.unwrap().relative_rms();
        assert!(expected.contains(&found) && (found - error).abs() < 1e-13, "{found} {error}");
    }
}

#[test]
fn a_file_in_fp8_is_quantized_again_only_for_comfyui() {
    let dir = flux(&[16, 32]);
    dir.convert("in.safetensors", "fp8.safetensors", &to("fp8-tensor --for=comfyui")).unwrap();
    let fp8 = dir.load("fp8.safetensors");
    let marker = br#"{"format":"float8_e4m3fn","full_precision_matrix_mult":true}"#;
    assert_eq!(fp8[&name("comfy_quant")], array(U8, &[marker.len()], *marker));
    assert_eq!(fp8[&name("weight_scale")].shape, [0; 0]);
    dir.refuses("fp8.safetensors", "out.safetensors", &to("nvfp4"), "comfyui");
    dir.convert("fp8.safetensors", "out.safetensors", &to("nvfp4 --for=comfyui")).unwrap();
    assert_eq!(dir.load("out.safetensors")[&name("weight")].shape, [16, 16]);
}

#[test]
fn only_layers_that_comfyui_computes_right_are_quantized() {
    let dir = Scratch::new();
    let block = "model.diffusion_model.input_blocks.1.1.transformer_blocks.0";
    let [plain, width, ragged] = ["attn1.to_q", "attn2.to_k", "ff"].map(|l| format!("{block}.{l}"));
    let matrix = || weights(&[16, 32], 1);
    let arrays = named([
        ("model.diffusion_model.output_blocks.0.0.in_layers.0.weight", weights(&[16], 1)),
        ("model.diffusion_model.out.weight", matrix()),
        ("cond_stage_model.transformer.text_model.encoder.layers.0.mlp.fc1.weight", matrix()),
        (&format!("{block}.attn1.in_proj_weight"), matrix()),
        (&format!("{plain}.weight"), matrix()),
        (&format!("{width}.weight"), matrix()),
        (&format!("{ragged}.weight"), weights(&[8, 32], 1)),
    ]);
    dir.save("in.safetensors", &arrays);
    assert_eq!(marked(&dir, "fp8-tensor"), [&*plain, &width, &ragged]);
    assert_eq!(marked(&dir, "nvfp4 *"), [&*plain]);
    let mut others = arrays.iter().filter(|(name, _)| !name.starts_with(&plain));
    let written = dir.load("out.safetensors");
    assert!(others.all(|(name, array)| written[name] == *array));
    let refuses = |options: &str, reason| {
        let options = to(&format!("{options} --for=comfyui"));
        dir.refuses("in.safetensors", "x.safetensors", &options, reason);
    };
    refuses(&format!("nvfp4 {width}.weight"), "text's width");
    refuses("nvfp4 cond_stage_model.*", "each of the selected tensors dense");
    refuses("fp8-row", "fp8-tensor or nvfp4");
}

#[test]
fn other_models_need_patterns_and_diffusers_names_are_refused() {
    let (dir, (config, mut arrays)) = (Scratch::new(), llama(32));
    dir.save("in.safetensors", &arrays);
    dir.refuses("in.safetensors", "x.safetensors", &to("nvfp4 --for=comfyui"), "include");
    assert_eq!(marked(&dir, "nvfp4 *.mlp.*").len(), 3);
    dir.save_model("in", &config, &arrays, 1);
    dir.refuses("in", "out", &to("nvfp4 * --for=comfyui"), "one safetensors file");
    arrays.insert("pos_embed.proj.weight".into(), weights(&[4], 1));
    dir.save("in.safetensors", &arrays);
    dir.refuses("in.safetensors", "x.safetensors", &to("nvfp4 * --for=comfyui"), "diffusers");
}

#[test]
fn padded_rows_are_cropped_to_the_bias_and_misfits_are_refused() {
    let (dir, marker) = (Scratch::new(), r#"{"format":"nvfp4"}"#);
    let arrays = named([
        // The codes are 1 and -6, and the blocks' scale is 2.
        ("a.weight", array(U8, &[16, 8], [0x2F; 128])),
        ("a.weight_scale", array(U8, &[128, 4], [0x40; 512])),
        ("a.weight_scale_2", f32s(&[], &[0.25])),
        ("a.comfy_quant", array(U8, &[marker.len()], marker)),
        ("a.bias", f32s(&[3], &[0.0; 3])),
    ]);
    dir.save("in.safetensors", &arrays);
    dir.convert("in.safetensors", "out.safetensors", &to("f32")).unwrap();
    assert_eq!(dir.load("out.safetensors")["a.weight"], f32s(&[3, 16], &[0.5, -3.0].repeat(24)));
    for (name, misfit) in [
        ("a.weight_scale", array(F8_E4M3, &[16, 1], [0x40; 16])),
        ("a.weight", array(U8, &[16, 4], [0; 64])),
        ("a.weight", array(U8, &[1, 16, 8], [0; 128])),
        ("a.weight_scale_2", f32s(&[2], &[1.0; 2])),
    ] {
        let mut arrays = arrays.clone();
        arrays.insert(name.into(), misfit);
        dir.save("in.safetensors", &arrays);
        dir.refuses("in.safetensors", "x.safetensors", &to("f32"), "ComfyUI's NVFP4");
    }
}

#[test]
fn fake_quantization_does_not_pass_for_comfyuis_result() {
    let (dir, options) = (flux(&[16, 32]), to("nvfp4 --for=comfyui --fake-quant"));
    let refusal = dir.convert("in.safetensors", "out.safetensors", &options).unwrap_err();
    assert!(refusal.to_string().contains("convert the result back"), "{refusal}");
}
