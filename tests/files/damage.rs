//! Conversions that would damage a model: tensors that need float32, and casts that need scales.

use narrowcast::files::{Checkpoint, Damage, Error, Plan};
use safetensors::Dtype::{BF16, F8_E4M3};
use serde_json::json;

use crate::support::*;

fn kept(dir: &Scratch, input: &str, options: &str) -> Vec<String> {
    let input = Checkpoint::open(dir.path(input)).unwrap();
    let plan = Plan::new(&input, dir.path("planned.safetensors"), &to(options)).unwrap();
    let kept = plan.steps().iter().filter(|step| step.kept.is_some());
    let mut names: Vec<_> = kept.map(|step| step.tensor.name().to_owned()).collect();
    names.sort();
    names
}

fn float32(names: &[&str]) -> Arrays {
    names.iter().map(|&name| (name.to_owned(), f32s(&[2, 32], &random(64, 0)))).collect()
}

#[test]
fn float32_in_a_narrower_checkpoint_stays() {
    let (dir, bias) = (Scratch::new(), f32s(&[3], &[6.901, 6.902, 6.903]));
    let quantized = named([
        ("a.weight", array(F8_E4M3, &[4, 8], [0x38; 32])),
        ("a.weight_scale", f32s(&[1], &[2.0])),
        ("any", bias.clone()),
    ]);
    let config = json!({ "quantization_config": { "quant_method": "fp8" } });
    dir.save_model("fp8", &config, &quantized, 1);
    dir.save(
        "bf16.safetensors",
        &named([("a.weight", weights(&[4, 8], 0)), ("any", bias.clone())]),
    );
    for input in ["fp8", "bf16.safetensors"] {
        for options in ["bf16 --force", "fp16 --force", "bf16 --fake-quant --force"] {
            dir.convert(input, "out.safetensors", &to(options)).unwrap();
            assert_eq!(dir.load("out.safetensors")["any"], bias);
        }
        assert!(kept(&dir, input, "f64").is_empty());
        dir.convert(input, "out.safetensors", &to("bf16 * --force")).unwrap();
        assert_eq!(dir.load("out.safetensors")["any"].dtype, BF16);
    }
}

#[test]
fn a_float32_model_keeps_what_its_library_pins() {
    let dir = Scratch::new();
    let (bias, table) = ("m.gate.e_score_correction_bias", "m.rotary_emb.inv_freq");
    let arrays = float32(&["m.hc_attn_fn", "m.wi.weight", "m.wo.weight", bias, table]);
    dir.save("lone.safetensors", &arrays);
    assert_eq!(kept(&dir, "lone.safetensors", "fp16"), [bias, table]);
    for config in [json!({ "model_type": "t5" }), json!({ "text_config": { "model_type": "t5" } })]
    {
        dir.save_model("in", &config, &arrays, 1);
        for input in ["in", "in/model.safetensors"] {
            assert_eq!(kept(&dir, input, "fp16"), [bias, table, "m.wo.weight"]);
            assert_eq!(kept(&dir, input, "bf16"), [bias, table]);
        }
    }
    // transformers pins this one under the name that it gives it on loading.
    dir.save_model("in", &json!({ "model_type": "deepseek_v4" }), &arrays, 1);
    assert_eq!(kept(&dir, "in", "bf16"), [bias, "m.hc_attn_fn", table]);
    dir.save("only.safetensors", &float32(&[table]));
    dir.refuses("only.safetensors", "out.safetensors", &to("bf16"), "must stay float32");
}

#[test]
fn a_cast_stops_if_it_erases_most_of_a_matrix() {
    let dir = Scratch::new();
    // Zeros of its own count on neither side, and these fill more than a piece.
    let sparse = |shape: &[usize], small: usize| {
        let mut values = vec![0.0; 300_000];
        values[299_990..].fill(3.0);
        values[299_990..][..small].fill(0.02);
        dir.save("in.safetensors", &named([("w", f32s(shape, &values))]));
    };
    sparse(&[300, 1000], 6);
    for (options, instead) in
        [("int8", "int8-row"), ("fp4", "nvfp4"), ("int8 --fake-quant", "int8-row")]
    {
        dir.refuses(
            "in.safetensors",
            "out.safetensors",
            &to(options),
            &format!("(6) into zero; use {instead}"),
        );
    }
    let lost = dir.convert("in.safetensors", "out.safetensors", &to("int8 --unscaled")).unwrap();
    assert_eq!(lost.total().became_zero, 6);
    dir.convert("in.safetensors", "in.npy", &to("f32")).unwrap();
    dir.convert("in.npy", "int8.npy", &to("int8")).unwrap();
    dir.convert("in.npy", "bool.npy", &to("bool")).unwrap();
    for (shape, small) in [(&[300, 1000][..], 5), (&[300_000], 10)] {
        sparse(shape, small);
        dir.convert("in.safetensors", "out.safetensors", &to("int8 --force")).unwrap();
    }
    let error = dir.convert("in.safetensors", "bool.safetensors", &to("bool")).unwrap_err();
    assert!(matches!(error, Error::Unscaled { damage: Damage::Bool, .. }), "{error}");
    dir.convert("in.safetensors", "bool.safetensors", &to("bool --unscaled")).unwrap();
}

#[test]
fn a_folder_takes_no_unscaled_cast_to_8_bits() {
    let (dir, (config, arrays)) = (Scratch::new(), llama(32));
    dir.save_model("in", &config, &arrays, 2);
    for (options, instead) in [("e4m3", "use fp8-row"), ("int8", "use w8a8"), ("fp4", "nvfp4")] {
        dir.refuses("in", "out", &to(options), instead);
    }
    dir.refuses("in", "out.safetensors", &to("e4m3"), "use fp8-row");
    dir.convert("in", "out", &to("e4m3 --unscaled")).unwrap();
    assert!(dir.load("out").values().all(|array| array.dtype == F8_E4M3));
}

#[test]
fn a_model_that_cannot_be_quantized_is_not_sent_to_a_scheme() {
    let (dir, arrays) = (Scratch::new(), llama(64).1);
    dir.save_model("in", &serde_json::json!({ "model_type": "new" }), &arrays, 1);
    dir.refuses("in", "out", &to("int8"), "use bf16");
    dir.write("in/modules.json", "[]");
    let error = dir.convert("in", "out", &to("fp8-row")).unwrap_err().to_string();
    assert!(error.contains("sentence-transformers") && !error.contains("one loader"), "{error}");
}
