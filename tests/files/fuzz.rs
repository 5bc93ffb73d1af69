//! Seeded mutations of headers, configs, indexes and our metadata: none may panic, hang, leave a
//! file behind or write what we cannot read back.
//!
//! `NARROWCAST_FUZZ_SECONDS=120` runs that long, and `NARROWCAST_FUZZ_SEED` is the first seed.

use std::time::{Duration, Instant};
use std::{env, fs, panic};

use fastrand::Rng;
use narrowcast::Format;
use narrowcast::files::{Checkpoint, Error, Patterns, compare, inspect, printable};
use safetensors::Dtype::{F8_E4M3, I32, U8};
use serde_json::{Value, json};

use crate::{layouts::compressed, support::*};

const WORDS: &str = "\
    0 1 2 3 16 32 -1 4294967296 9223372036854775808 18446744073709551615 1e99 null true F32 BF16 \
    F64 U8 I8 I32 BOOL C64 F4 F6_E2M3 F8_E4M3 F8_E8M0 nvfp4 mxfp6 fp8-tensor int4/allx1/f32 \
    e2m1/3x18446744073709551615/nvfp4 weight weight_scale weight_packed tensor channel group \
    block fp8 mxfp4 modelopt True False V1 f8 c16 b1 NaN .. \\u001b 0,0 1,1,1";

fn word(random: &mut Rng) -> &'static str {
    random.choice(WORDS.split_whitespace().collect::<Vec<_>>()).unwrap()
}

/// Changes one node of a tree, also in JSON that is held in a string.
fn mutate_tree(value: &mut Value, random: &mut Rng) {
    let (deeper, pick) = (random.u8(..8) > 0, random.usize(..1000));
    match value {
        Value::Object(map) if deeper && !map.is_empty() => {
            let key = map.keys().nth(pick % map.len()).unwrap().clone();
            match random.u8(..12) {
                0 => drop(map.remove(&key)),
                _ => mutate_tree(&mut map[&key], random),
            }
        }
        Value::Array(list) if deeper && !list.is_empty() => {
            match (pick % list.len(), random.u8(..6)) {
                (_, 0) => list.reverse(),
                (at, 1) => list.insert(at, json!(1)),
                (at, 2) => drop(list.remove(at)),
                (at, _) => mutate_tree(&mut list[at], random),
            }
        }
        Value::String(text) if text.starts_with('{') => {
            *text = String::from_utf8_lossy(&mutate_text(text.as_bytes(), random)).into_owned();
        }
        _ => {
            let word = word(random);
            *value = serde_json::from_str(word).unwrap_or(word.into());
        }
    }
}

fn mutate_text(text: &[u8], random: &mut Rng) -> Vec<u8> {
    if let (Ok(mut tree), 1..) = (serde_json::from_slice(text), random.u8(..3)) {
        mutate_tree(&mut tree, random);
        return tree.to_string().into_bytes();
    }
    let mut tokens: Vec<_> =
        text.chunk_by(|a, b| a.is_ascii_alphanumeric() && b.is_ascii_alphanumeric()).collect();
    let (at, noise) = (random.usize(..=tokens.len()), [random.u8(..)]);
    tokens.push(b"");
    tokens[at] = match random.u8(..8) {
        0 => b"",
        1 => &noise,
        2 => tokens[random.usize(..tokens.len())],
        _ => word(random).as_bytes(),
    };
    tokens.concat()
}

/// Mutates a header, and often makes the sizes agree with it, to get past the first checks.
fn mutate_safetensors(file: &[u8], random: &mut Rng) -> Vec<u8> {
    let length = file.first_chunk().map_or(0, |bytes| u64::from_le_bytes(*bytes)) as usize;
    let Some((header, data)) = file.get(8..).and_then(|rest| rest.split_at_checked(length)) else {
        return file.to_vec();
    };
    let header = mutate_text(header, random);
    let (Ok(Value::Object(mut entries)), 1..) = (serde_json::from_slice(&header), random.u8(..4))
    else {
        return with_header(&String::from_utf8_lossy(&header), data);
    };
    let mut end = 0;
    for entry in entries.values_mut().filter(|entry| entry.get("shape").is_some()) {
        let bits = serde_json::from_value(entry["dtype"].clone())
            .map_or(8, |d: safetensors::Dtype| d.bitsize());
        let axes = entry["shape"].as_array().into_iter().flatten().filter_map(Value::as_u64);
        let size = (axes.fold(bits as u64, u64::saturating_mul) / 8).min(1 << 16);
        entry["data_offsets"] = json!([end, end + size]);
        end += size;
    }
    let data: Vec<_> =
        data.iter().copied().chain(std::iter::repeat(1)).take(end as usize).collect();
    with_header(&Value::Object(entries).to_string(), &data)
}

/// Valid inputs of every kind.
fn corpus() -> Scratch {
    let (dir, (config, arrays)) = (Scratch::new(), llama(32));
    let arrays: Arrays =
        arrays.into_keys().skip(5).map(|name| (name, weights(&[2, 32], 0))).collect();
    dir.save_model("dense", &config, &arrays, 2);
    dir.convert("dense", "ours", &to("nvfp4")).unwrap();
    dir.convert("dense", "ours.safetensors", &to("mxfp6")).unwrap();
    dir.write("c.npy", npy(1, "<f4", false, "(2, 3)", &[1; 24]));
    dir.write("f.npy", npy(2, ">u1", true, "(2, 3, 2)", &[1; 12]));
    let bytes = |dtype, shape: &[usize]| {
        array(
            dtype,
            shape,
            vec![0x38; shape.iter().product::<usize>() * if dtype == I32 { 4 } else { 1 }],
        )
    };
    let (fp8, one) = (("a.weight", bytes(F8_E4M3, &[3, 4])), f32s(&[], &[2.0]));
    let layers = r#"{"layers":{"a":{"format":"float8_e4m3fn"}}}"#;
    let comfy =
        named([fp8.clone(), ("a.weight_scale", one.clone()), ("scaled_fp8", bytes(U8, &[0]))]);
    dir.write("comfy.safetensors", serialize(&comfy, &[("_quantization_metadata", layers)]));
    let int4 = json!({ "num_bits": 4, "type": "int", "strategy": "group", "group_size": 8 });
    for (name, config, arrays) in [
        (
            "deepseek",
            json!({ "quant_method": "fp8", "weight_block_size": [2, 3] }),
            named([fp8, ("a.weight_scale_inv", weights(&[2, 2], 0))]),
        ),
        (
            "oss",
            json!({ "quant_method": "mxfp4" }),
            named([("x_blocks", bytes(U8, &[2, 3, 1, 16])), ("x_scales", bytes(U8, &[2, 3, 1]))]),
        ),
        (
            "int4",
            compressed("pack-quantized", int4),
            named([
                ("a.weight_packed", bytes(I32, &[2, 1])),
                ("a.weight_scale", weights(&[2, 1], 0)),
            ]),
        ),
        (
            "modelopt",
            json!({ "quant_method": "modelopt", "quant_algo": "NVFP4", "group_size": 16 }),
            named([
                ("a.weight", bytes(U8, &[2, 8])),
                ("a.weight_scale", bytes(F8_E4M3, &[2, 1])),
                ("a.weight_scale_2", one),
            ]),
        ),
    ] {
        dir.save_model(
            name,
            &json!({ "model_type": "llama", "quantization_config": config }),
            &arrays,
            1,
        );
    }
    dir
}

/// Whether the input, mutated by `seed`, was converted, and whether it was compared with itself.
fn attempt(corpus: &Scratch, seed: u64) -> (bool, bool) {
    let (dir, mut random) = (Scratch::new(), Rng::with_seed(seed));
    let input = random.choice(corpus.list("")).unwrap();
    let files = match corpus.path(&input).is_dir() {
        true => corpus.list(&input).iter().map(|name| format!("{input}/{name}")).collect(),
        false => vec![input.clone()],
    };
    files.iter().for_each(|name| dir.write(name, corpus.read(name)));
    for _ in 0..random.usize(1..=3) {
        let name = random.choice(&files).unwrap();
        let mut bytes = dir.read(name);
        let (at, noise) = (random.usize(..=bytes.len()), random.u8(..));
        if let (Some(byte), 0) = (bytes.get_mut(at), random.u8(..8)) {
            *byte = noise;
        } else if name.ends_with(".safetensors") {
            bytes = mutate_safetensors(&bytes, &mut random);
        } else {
            bytes = mutate_text(&bytes, &mut random);
        }
        dir.write(name, bytes);
    }
    let from = (input == "f.npy" && random.bool()).then_some(Format::FLOAT4_E2M1FN);
    let output = if files.len() > 1 && random.bool() { "out" } else { "out.safetensors" };
    let target =
        random.choice(["f64", "bf16", "nvfp4", "fp8-tensor *", "mxfp6 * --fake-quant"]).unwrap();
    let mut compared = false;
    if let Ok(opened) = Checkpoint::open(dir.path(&input)) {
        let _ = inspect(&opened, &[to(target).target], &Patterns::default(), &());
        match compare(&opened, &opened, &Patterns::default(), &()) {
            Ok(rows) => {
                assert_eq!(rows.len(), opened.tensors().len());
                assert!(rows.iter().all(|row| row.difference.unwrap().differing == 0));
                compared = true;
            }
            // Only having no tensors, or a value that cannot be read, stops a comparison with itself.
            Err(Error::NothingSelected { why }) => assert!(opened.tensors().is_empty(), "{why}"),
            Err(Error::Conversion { cause: narrowcast::Error::NoResult { .. }, .. }) => {}
            Err(error) => assert!(matches!(error, Error::Value { .. }), "{error:?}"),
        }
    }
    let result = dir.convert_from(from, &input, output, &to(target));
    match &result {
        Ok(_) => {
            dir.load(output);
            Checkpoint::open(dir.path(output)).unwrap();
            fs::remove_file(dir.path(output))
                .or_else(|_| fs::remove_dir_all(dir.path(output)))
                .unwrap();
        }
        Err(error) => assert_eq!(printable(&error.to_string()), error.to_string()),
    }
    assert_eq!(dir.list(""), [input]);
    (result.is_ok(), compared)
}

#[test]
fn mutated_inputs_convert_or_are_refused() {
    let number = |name| env::var(name).map_or(0, |text| text.parse().unwrap());
    let end = Instant::now() + Duration::from_secs(number("NARROWCAST_FUZZ_SECONDS"));
    let (corpus, first) = (corpus(), number("NARROWCAST_FUZZ_SEED"));
    let (mut tried, mut converted, mut compared) = (0, 0, 0);
    while tried < 600 || Instant::now() < end {
        let seed = first + tried;
        let result = panic::catch_unwind(|| attempt(&corpus, seed));
        let (did_convert, did_compare) = result.unwrap_or_else(|_| panic!("seed {seed} failed"));
        converted += u64::from(did_convert);
        compared += u64::from(did_compare);
        tried += 1;
    }
    println!("{converted} of {tried} mutated inputs converted");
    assert!(compared > tried / 20, "{compared} of {tried} were compared");
    assert!(converted > tried / 20 && converted < tried / 2, "{converted} of {tried} converted");
}
