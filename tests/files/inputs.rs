//! Inputs that are not what their names say, and indexes that loaders take despite their faults.

use std::fs;

use narrowcast::Format;
use narrowcast::files::{Checkpoint, Plan};
use serde_json::json;

use crate::support::*;

const POINTER: &str = "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 123456\n";

#[test]
fn a_bin_file_in_a_known_format_is_refused_by_name() {
    let dir = Scratch::new();
    let open = |name: &str, bytes: &[u8]| {
        dir.write(name, bytes);
        Checkpoint::open_as(dir.path(name), Format::UINT8)
    };
    for (bytes, name) in [
        (POINTER.as_bytes(), "Git LFS pointer"),
        (b"GGUF\x03\0\0\0", "GGUF"),
        (b"lmgg\0\0\0\0", "ggml"),
        (b"tjgg\x03\0\0\0", "ggml"),
        (&npy(1, "|u1", false, "(1,)", &[0]), "an npy file"),
        (&serialize(&named([("w", weights(&[1], 0))]), &[]), "a safetensors file"),
        (b"\x80\x04\x95\x02\0\0\0\0\0\0\0K\x01.", "Python pickle"),
        (b"\x80\x02}q\0.", "Python pickle"),
        (b"PK\x03\x04archive/data.pkl", "PyTorch pickle"),
        (b"PK\x03\x04w.npy", "zip archive"),
    ] {
        assert_says(&open("in.bin", bytes).unwrap_err().to_string(), name);
    }
    for (name, bytes) in [("in.bin", &b"\x80\x02}q\0\0"[..]), ("in.bin", b""), ("in.raw", b"GGUF")]
    {
        assert_eq!(open(name, bytes).unwrap().tensors()[0].elements(), bytes.len() as u64);
    }
    dir.write("in.safetensors", b"GGUF\x03\0\0\0\0\0");
    dir.refuses("in.safetensors", "out.npy", &to("f32"), "GGUF");
}

#[test]
fn a_pointer_is_refused_wherever_the_output_needs_the_file() {
    let (config, arrays) = llama(16);
    for name in ["tokenizer.model", "more/vocab.txt", "config.json", INDEX, &shard_name(1, 2)] {
        let dir = Scratch::new();
        dir.save_model("in", &config, &arrays, 2);
        dir.write("in/pytorch_model.bin", POINTER);
        dir.convert("in", "whole", &to("f32")).unwrap();
        dir.write(&format!("in/{name}"), POINTER);
        let file = name.rsplit('/').next().unwrap();
        dir.refuses("in", "out", &to("f32"), &format!("{file}: it is a Git LFS pointer"));
    }
}

#[test]
fn a_hub_id_is_told_from_a_missing_file() {
    let error = |path| Checkpoint::open(path).unwrap_err().to_string();
    assert_says(
        &error("Qwen/Qwen2.5-0.5B"),
        "hf download Qwen/Qwen2.5-0.5B --local-dir Qwen2.5-0.5B",
    );
    for path in ["gone/model.safetensors", "./gone", "a/b/c", "a;b"] {
        assert_says(&error(path), "cannot read");
    }
}

#[test]
fn an_index_is_taken_as_loaders_take_it() {
    let (dir, one, two) = (Scratch::new(), f32s(&[1], &[1.0]), f32s(&[1], &[2.0]));
    dir.save("in/a.safetensors", &named([("twice", one.clone()), ("moved", one.clone())]));
    dir.save("in/b.safetensors", &named([("twice", two.clone()), ("unlisted", two.clone())]));
    for (shard, twice) in [("./a.safetensors", &one), ("b.safetensors", &two)] {
        let map = json!({ "twice": shard, "moved": "b.safetensors", "tied": "a.safetensors" });
        dir.write(&format!("in/{INDEX}"), json!({ "weight_map": map }).to_string());
        dir.convert("in", "out", &to("f32 --force")).unwrap();
        let all = [("twice", twice.clone()), ("moved", one.clone()), ("unlisted", two.clone())];
        assert_eq!(dir.load("out"), named(all));
    }
    let input = Checkpoint::open(dir.path("in")).unwrap();
    assert_eq!(Plan::new(&input, dir.path("new"), &to("f32")).unwrap().left_out()[0].name, "tied");

    let merged = named([("merged", one)]);
    dir.save("in/model.safetensors", &merged);
    dir.refuses("in", "new", &to("f32"), "each make a model");
    fs::remove_file(dir.path("in/a.safetensors")).unwrap();
    dir.convert("in", "new", &to("f32")).unwrap();
    assert_eq!(dir.load("new"), merged);
    assert!(!dir.path("new").join(INDEX).exists());
}

#[test]
fn weights_are_found_wherever_transformers_finds_them() {
    let (wanted, other) = (named([("w", f32s(&[1], &[1.0]))]), named([("w", f32s(&[1], &[2.0]))]));
    let index = json!({ "weight_map": { "w": "deep/a.safetensors" } }).to_string();
    for (named, file) in [
        (Some("model.v2.safetensors"), "model.v2.safetensors"),
        (Some("own.safetensors.index.json"), "deep/a.safetensors"),
        (None, "deep/a.safetensors"),
        (None, "best-of-n.safetensors"),
    ] {
        let dir = Scratch::new();
        dir.write("in/config.json", json!({ "transformers_weights": named }).to_string());
        dir.save(&format!("in/{file}"), &wanted);
        if named.is_some() {
            dir.save("in/model.safetensors", &other);
        }
        if file.contains('/') {
            dir.write(&format!("in/{}", named.unwrap_or(INDEX)), &index);
        }
        dir.convert("in", "out", &to("f32")).unwrap();
        assert_eq!(dir.load(&format!("out/{file}")), wanted);
        assert!(!dir.path("out/model.safetensors").exists());
        dir.convert("out", "again.safetensors", &to("f32")).unwrap();
        assert_eq!(dir.load("again.safetensors"), wanted);
    }
}
