//! Folders of several models, variants and adapters.

use narrowcast::files::{self, Checkpoint, Patterns, Plan};
use narrowcast::{Device, Format};
use safetensors::Dtype;
use serde_json::json;

use crate::support::*;

const DIFFUSION: &str = "diffusion_pytorch_model";

fn matrix(name: &str, seed: u64) -> Arrays {
    named([(name, f32s(&[2, 32], &random(64, seed)))])
}

fn in_bf16(arrays: Arrays) -> Arrays {
    let narrow = |a: Array| array(Dtype::BF16, &a.shape, cast(&a.floats(), Format::BFLOAT16));
    arrays.into_iter().map(|(name, a)| (name, narrow(a))).collect()
}

fn embedding_model() -> Scratch {
    let (dir, (config, arrays)) = (Scratch::new(), llama(128));
    dir.save_model("in", &config, &arrays, 2);
    dir.write("in/1_Pooling/config.json", "{}");
    dir.save_model("in/2_Dense", &json!({ "in_features": 32 }), &matrix("linear.weight", 1), 1);
    dir.write("in/3_Dense/config.json", "{}");
    dir.write("in/3_Dense/pytorch_model.bin", "pickle");
    let modules =
        ["", "1_Pooling", "2_Dense", "3_Dense", "4_Normalize"].map(|p| json!({ "path": p }));
    dir.write("in/modules.json", json!(modules).to_string());
    dir
}

fn pipeline() -> Scratch {
    let dir = Scratch::new();
    let part = ["diffusers", "Model"];
    dir.write(
        "in/model_index.json",
        json!({ "unet": part, "vae": part, "scheduler": part }).to_string(),
    );
    dir.write("in/scheduler/scheduler_config.json", "{}");
    dir.save("in/all-in-one.safetensors", &matrix("w", 9));
    for (part, seed) in [("unet", 0), ("vae", 1)] {
        dir.write(&format!("in/{part}/config.json"), r#"{"_class_name":"Model"}"#);
        dir.save(&format!("in/{part}/{DIFFUSION}.safetensors"), &matrix("to_q.weight", seed));
    }
    let shard = format!("{DIFFUSION}.fp16-00001-of-00001.safetensors");
    dir.save(&format!("in/unet/{shard}"), &matrix("to_q.weight", 2));
    let index = json!({ "weight_map": { "to_q.weight": shard } });
    dir.write(&format!("in/unet/{DIFFUSION}.safetensors.index.fp16.json"), index.to_string());
    dir
}

#[test]
fn an_embedding_model_keeps_every_module() {
    let dir = embedding_model();
    dir.save_model("in/checkpoint-500", &json!({}), &matrix("w", 0), 1);
    dir.convert("in", "out", &to("bf16")).unwrap();
    assert_eq!(dir.load("out/2_Dense"), in_bf16(matrix("linear.weight", 1)));
    assert_eq!(dir.json("out/2_Dense/config.json"), json!({ "in_features": 32 }));
    assert_eq!(dir.snapshot("out/3_Dense"), dir.snapshot("in/3_Dense"));
    assert!(dir.path("out/1_Pooling").exists() && !dir.path("out/checkpoint-500").exists());

    dir.refuses("in", "new", &to("fp8-row"), "sentence-transformers is not known");
    let alone = |words| {
        let mut options = to(words);
        options.loader = Some(files::Loader::Transformers);
        options
    };
    dir.convert("in", "out", &alone("fp8-row --force")).unwrap();
    assert!(dir.json("out/config.json")["quantization_config"].is_object());
    assert_eq!(dir.load("out/2_Dense"), matrix("linear.weight", 1));
    dir.refuses("in", "new", &alone("fp8-row 2_Dense/linear.weight"), "not in the folder's main");
    dir.refuses("in", "new", &alone("fp8-row 2_Dense/*"), "no tensor is selected");
    dir.convert("in", "one.safetensors", &to("bf16")).unwrap();
    assert_eq!(dir.load("one.safetensors"), llama(128).1);
}

#[test]
fn a_module_that_cannot_be_kept_stops_the_conversion() {
    let dir = embedding_model();
    #[cfg(unix)]
    {
        std::os::unix::fs::symlink("2_Dense", dir.path("in/4_Normalize")).unwrap();
        dir.refuses("in", "out", &to("f32"), "the model needs it");
    }
    dir.write("in/modules.json", r#"[{"path": "../other"}]"#);
    dir.refuses("in", "out", &to("f32"), "outside the folder");
}

#[test]
fn a_pipeline_is_cast_part_by_part_and_its_configs_gain_no_key() {
    let dir = pipeline();
    dir.convert("in", "out", &to("bf16 !vae/*")).unwrap();
    assert_eq!(
        dir.list("out"),
        [".narrowcast.json", "model_index.json", "scheduler", "unet", "vae"]
    );
    assert_eq!(dir.list("out/unet"), ["config.json", &format!("{DIFFUSION}.safetensors")]);
    assert_eq!(dir.load("out/unet"), in_bf16(matrix("to_q.weight", 0)));
    assert_eq!(dir.load("out/vae"), matrix("to_q.weight", 1));
    assert_eq!(dir.json("out/unet/config.json"), json!({ "_class_name": "Model" }));
    dir.refuses("in", "new", &to("fp8-row"), "diffusers is not known");
    dir.refuses("in", "new.safetensors", &to("bf16"), "one file cannot hold");

    let [a, b] = ["in", "out"].map(|name| Checkpoint::open(dir.path(name)).unwrap());
    let rows = files::compare(&a, &b, &Patterns::default(), &()).unwrap();
    let found = rows.iter().map(|r| (r.other.unwrap().name(), r.difference.unwrap().differing > 0));
    assert_eq!(Vec::from_iter(found), [("unet/to_q.weight", true), ("vae/to_q.weight", false)]);
    let rows = files::inspect(&a, &[], &Patterns::default(), &()).unwrap();
    let least = random(64, 1).into_iter().fold(0.0, f32::min);
    assert_eq!(rows[1].range.extremes.unwrap().0, f64::from(least));
}

#[test]
fn a_text_encoder_loads_in_the_dtype_that_it_did_and_errors_name_its_part() {
    let dir = pipeline();
    for config in [json!({ "model_type": "t5" }), json!({ "model_type": "t5", "dtype": "float32" })]
    {
        dir.save_model("in/text_encoder", &config, &named([("w", f32s(&[1], &[1e9]))]), 1);
        dir.convert("in", "out", &to("bf16 --force")).unwrap();
        assert_eq!(dir.load("out/text_encoder")["w"].dtype, Dtype::BF16);
        assert_eq!(dir.json("out/text_encoder/config.json")["dtype"], "float32");
    }
    dir.refuses("in", "new", &to("fp16"), "tensor text_encoder/w");
}

#[test]
fn a_variant_is_read_on_request_or_alone_and_loses_its_name() {
    let dir = pipeline();
    let input = Checkpoint::open_variant(dir.path("in"), "fp16").unwrap();
    Plan::new(&input, dir.path("out"), &to("bf16")).unwrap().run(&Device::cpu(), &()).unwrap();
    assert_eq!(dir.load("out/unet"), in_bf16(matrix("to_q.weight", 2)));
    assert_eq!(dir.load("out/vae"), in_bf16(matrix("to_q.weight", 1)));
    let index = dir.json(&format!("out/unet/{DIFFUSION}.safetensors.index.json"));
    let shard = format!("{DIFFUSION}-00001-of-00001.safetensors");
    assert!(index["weight_map"]["to_q.weight"] == shard && dir.list("out/unet").contains(&shard));
    let error = Checkpoint::open_variant(dir.path("in"), "ema").unwrap_err();
    assert_says(&error.to_string(), "no safetensors of the variant ema");

    dir.save("lone/model.fp16.safetensors", &matrix("w", 0));
    dir.convert("lone", "plain", &to("f32")).unwrap();
    assert_eq!(dir.load("plain/model.safetensors"), matrix("w", 0));
    dir.save("lone/model.ema.safetensors", &matrix("w", 1));
    dir.refuses("lone", "new", &to("f32"), "the variants ema, fp16");
}

#[test]
fn adapters_are_kept() {
    let (dir, (config, arrays)) = (Scratch::new(), llama(16));
    dir.save_model("in", &config, &arrays, 1);
    for folder in ["in", "in/french", "alone"] {
        dir.write(&format!("{folder}/adapter_config.json"), "{}");
        dir.save(&format!("{folder}/adapter_model.safetensors"), &matrix("lora_A.weight", 0));
    }
    dir.convert("in", "out", &to("fp16")).unwrap();
    assert_eq!(dir.read("out/adapter_model.safetensors"), dir.read("in/adapter_model.safetensors"));
    assert_eq!(dir.snapshot("out/french"), dir.snapshot("in/french"));
    dir.convert("alone", "cast", &to("bf16")).unwrap();
    assert_eq!(dir.load("cast"), in_bf16(matrix("lora_A.weight", 0)));
    dir.write("alone/pytorch_model.bin", "pickle");
    dir.refuses("alone", "new", &to("bf16"), "safetensors");
}
