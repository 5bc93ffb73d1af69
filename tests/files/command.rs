//! `convert`, `inspect` and `compare` as a shell runs them.

use std::process::{Command, Output};

use serde_json::{Value, json};

use crate::support::*;

const BINARY: &str = env!("CARGO_BIN_EXE_narrowcast");

fn command(dir: &Scratch, words: &str) -> Command {
    let mut command = Command::new(BINARY);
    command.current_dir(dir.path("")).args(words.split(' '));
    command
}

fn text(bytes: Vec<u8>) -> String {
    String::from_utf8(bytes).unwrap()
}

#[track_caller]
fn succeeds(dir: &Scratch, words: &str) -> String {
    let Output { status, stdout, stderr } = command(dir, words).output().unwrap();
    assert!(status.success(), "{words}: {}", text(stderr));
    text(stdout)
}

fn parsed(dir: &Scratch, words: &str) -> Value {
    serde_json::from_str(&succeeds(dir, &format!("{words} --json"))).unwrap()
}

#[track_caller]
fn fails(mut command: Command, code: i32, reason: &str) {
    let Output { status, stdout, stderr } = command.output().unwrap();
    assert_says(&text(stderr), reason);
    assert_eq!((status.code(), &*text(stdout)), (Some(code), ""));
}

#[test]
fn importance_is_reported_and_gives_the_same_bytes_on_any_cpu() {
    let (dir, (config, arrays)) = (Scratch::new(), llama(2048));
    dir.save_model("in", &config, &arrays, 1);
    let importance: Vec<_> = random(2048, 1).iter().map(|value| value * value).collect();
    let entry = ("model.layers.0.mlp.up_proj.weight", f32s(&[2048], &importance));
    dir.save("i.safetensors", &named([entry]));
    for scheme in ["nvfp4", "w4a16-asym"] {
        let words =
            format!("convert in out.safetensors --force --importance i.safetensors --to {scheme}");
        assert_says(&succeeds(&dir, &words), "1 tensor weighted by importance; 6 with no entry");
        assert_eq!(parsed(&dir, &words)["importance"]["no_entry"].as_array().unwrap().len(), 6);
        let expected = dir.read("out.safetensors");
        for (simd, threads) in [("baseline", "1"), ("avx2", "3")] {
            let mut command = command(&dir, &words);
            command.env("NARROWCAST_SIMD", simd).env("RAYON_NUM_THREADS", threads);
            assert!(command.output().unwrap().status.success());
            assert!(dir.read("out.safetensors") == expected, "{scheme} on {simd}");
        }
        fails(command(&dir, &format!("{words} --no-search")), 2, "cannot be used with");
    }
    let words = "convert in out --importance i.safetensors --to fp8-row";
    fails(command(&dir, words), 2, "--importance guides the search");
}

#[test]
fn the_command_names_what_it_kept_and_how_to_allow_a_cast() {
    let dir = Scratch::new();
    let arrays = named([("w", f32s(&[1, 2], &[0.02; 2])), ("inv_freq", f32s(&[1], &[0.1]))]);
    dir.save("in.safetensors", &arrays);
    let convert = "convert in.safetensors out.safetensors --to int8";
    fails(command(&dir, convert), 1, "use int8-row, or allow the cast with --unscaled");
    let why = "a rotary table needs float32";
    let planned = parsed(&dir, &format!("{convert} --dry-run"));
    assert_eq!(planned["kept"], json!([{ "name": "inv_freq", "why": why }]));
    let summary = succeeds(&dir, &format!("{convert} --unscaled"));
    assert_says(&summary, &format!("kept ({why}): inv_freq"));
}

#[test]
fn overrides_share_the_rounding_and_not_the_block() {
    let (dir, (config, arrays)) = (Scratch::new(), llama(192));
    dir.save_model("in", &config, &arrays, 1);
    let convert = "convert in out --to W4A16 --override *.mlp=FP8_DYNAMIC --rounding toward_zero";
    fails(command(&dir, convert), 1, "would work: --block 1x64, --block 1x32");
    let summary = succeeds(&dir, &format!("{convert} --block 1x64"));
    assert_says(&summary, "4 tensors from bfloat16 to int4/1x64/bf16");
    succeeds(&dir, "convert in alone --to fp8-row --rounding toward_zero");
    let name = "model.layers.0.mlp.up_proj.weight";
    assert!(dir.load("out")[name] == dir.load("alone")[name]);
    fails(command(&dir, "convert in other --to bf16 --override mlp"), 2, "GLOB=TARGET");
}

fn small() -> Scratch {
    let dir = Scratch::new();
    dir.save("in.safetensors", &named([("w", f32s(&[1, 4], &[1.0, 1e-6, 500.0, f32::NAN]))]));
    dir
}

#[test]
fn the_summary_says_what_ran_and_what_was_lost() {
    let (dir, convert) =
        (small(), "convert in.safetensors out.npy --to e4m3 --overflow clamp --device cpu");
    assert_says(
        &succeeds(&dir, &format!("{convert} --dry-run")),
        "w       [1, 4]  cast    float32  float8_e4m3fn",
    );
    assert_eq!(parsed(&dir, &format!("{convert} --dry-run"))["tensors"][0]["action"], "cast");
    assert_eq!(dir.list(""), ["in.safetensors"]);
    let summary = succeeds(&dir, convert);
    assert_says(&summary, "Ran on CPU");
    assert_says(&summary, "Of 4 values: 1 overflowed, 1 became zero, 1 NaN");
    let report = parsed(&dir, &format!("{convert} --force"));
    assert_eq!(report["losses"], json!({ "overflowed": 1, "became_zero": 1, "nan": 1 }));

    let compared = parsed(&dir, "compare in.safetensors out.npy --from e4m3");
    let inspected = parsed(&dir, "inspect in.safetensors --to e4m3 --to bf16");
    assert_eq!(compared["tensors"][0]["max_error"], 52.0);
    assert_eq!(inspected["tensors"][0]["targets"][0]["max_error"], 52.0);
    assert_eq!(inspected["tensors"][0]["exponents"], json!({ "-20": 1, "0": 1, "8": 1 }));
    assert_says(&succeeds(&dir, "compare in.safetensors out.npy --from e4m3"), "52.00");
    let histogram = succeeds(&dir, "inspect in.safetensors --to e3m4");
    let row =
        |start: &str| histogram.lines().find(|line| line.trim_start().starts_with(start)).unwrap();
    for (start, fate) in
        [("2^8 ", "OVERFLOW"), ("2^0 ", " normal"), ("2^-3 ", "subnormal"), ("2^-20 ", "UNDERFLOW")]
    {
        assert!(row(start).ends_with(fate), "{histogram}");
    }
}

#[test]
fn compare_reads_integer_codes_and_keeps_positions_out_of_its_total() {
    let dir = Scratch::new();
    dir.write("codes.npy", npy(1, "|u1", false, "(2,)", &[0x38, 0x40]));
    dir.write("values.npy", npy(1, "<f4", false, "(2,)", bytemuck::cast_slice(&[1f32, 2.0])));
    dir.write("column.npy", npy(1, "<f4", false, "(2, 1)", &[0; 8]));
    assert_eq!(parsed(&dir, "compare values.npy codes.npy --from e4m3")["total"]["differing"], 0);
    fails(command(&dir, "compare values.npy column.npy"), 1, "[2], against float32 [2, 1]");
    fails(command(&dir, "compare values.npy codes.npy --include x"), 1, "matches no tensor");

    for (name, weight, id) in [("a", 2.0, 511i64), ("b", 1.0, 511), ("c", 2.0, 510)] {
        let ids = array(safetensors::Dtype::I64, &[1], id.to_le_bytes());
        let arrays = named([("w", f32s(&[1], &[weight])), ("ids", ids)]);
        dir.save(&format!("{name}.safetensors"), &arrays);
    }
    let total = |b| parsed(&dir, &format!("compare a.safetensors {b}.safetensors"))["total"].take();
    assert_eq!(total("b")["relative_rms_error"], 0.5);
    assert_eq!(total("c")["differing"], 1);
}

#[test]
fn inspect_refines_the_schemes_among_its_targets() {
    let dir = small();
    let found = parsed(&dir, "inspect in.safetensors --to fp16 --to fp8-group --block 1x2");
    assert_eq!(found["total"]["targets"][1]["nan"], 2);
    fails(command(&dir, "inspect in.safetensors --to fp16 --block 1x2"), 2, "refine a scheme");
}

#[test]
fn usage_exits_with_2_and_other_failures_with_1() {
    let dir = small();
    dir.write("in.bin", [0; 4]);
    for (words, code, reason) in [
        ("in.safetensors out.npy --to fp17", 2, "did you mean"),
        ("in.safetensors out.txt --to fp16", 2, "must end in"),
        ("in.bin out.npy --to fp16", 2, "--from"),
        ("in.safetensors out.npy --to fp16 --block 1x4", 2, "refine a scheme"),
        ("in.safetensors out.safetensors --to mxfp4 --overflow nan", 2, "always clamps"),
        ("in.safetensors out.npy --to e4m3 --device cpu", 1, "500.0"),
        ("gone.npy out.npy --to fp16", 1, "cannot read gone.npy"),
    ] {
        fails(command(&dir, &format!("convert {words}")), code, reason);
    }
    assert_eq!(dir.list(""), ["in.bin", "in.safetensors"]);
}

#[test]
fn names_cannot_steer_the_terminal() {
    let (dir, name) = (Scratch::new(), "a\x1b[2J\r\u{9B}\u{202E}\x7Fé");
    dir.save(
        "in.safetensors",
        &named([(name, f32s(&[2], &[1e-9, 1e9])), ("b", f32s(&[], &[0.0]))]),
    );
    for words in [
        "convert in.safetensors out.safetensors --to fp16 --device cpu",
        "convert in.safetensors out.safetensors --to fp16 --device cpu --overflow clamp --force",
        "convert in.safetensors out.npy --to fp16 --include b --dry-run",
        "convert in.safetensors x.safetensors --to fp16 --dry-run",
        "inspect in.safetensors --to fp16",
        "compare in.safetensors in.safetensors",
    ] {
        for json in ["", " --json"] {
            let Output { stdout, stderr, .. } =
                command(&dir, &format!("{words}{json}")).output().unwrap();
            let printed = text([stdout, stderr].concat());
            assert_says(&printed, "[2J");
            assert!(!printed.contains(['\x1b', '\r', '\u{9B}', '\u{202E}', '\x7F']), "{printed:?}");
        }
    }
    assert_eq!(parsed(&dir, "inspect in.safetensors --exclude b")["tensors"][0]["name"], name);
}

#[test]
fn by_default_the_cpu_converts_and_no_driver_is_loaded() {
    let dir = small();
    let convert = |options: &str| {
        let words = format!("convert in.safetensors out.npy --to bf16 --json --force{options}");
        let mut command = command(&dir, &words);
        // glibc then names each library that is loaded. Mesa complains if it has no runtime folder.
        let output =
            command.env("LD_DEBUG", "files").env_remove("XDG_RUNTIME_DIR").output().unwrap();
        (serde_json::from_slice::<Value>(&output.stdout).unwrap(), text(output.stderr))
    };
    let loads_a_driver = |log: &str| log.contains("libvulkan") || log.contains("libEGL");
    let (report, log) = convert("");
    assert_eq!((&report["device"], &report["fallback"]), (&json!("CPU"), &Value::Null));
    assert!(!loads_a_driver(&log) && !log.contains("XDG_RUNTIME_DIR"), "{log}");
    if cfg!(all(target_os = "linux", target_env = "gnu")) {
        assert!(loads_a_driver(&convert(" --device auto").1));
    }
}

#[test]
fn the_gpu_writes_the_same_bytes_as_the_cpu() {
    let (dir, (config, mut arrays)) = (Scratch::new(), llama(160));
    // The CPU takes two passes over this one, and the GPU takes it whole.
    arrays.insert("model.layers.1.mlp.down_proj.weight".into(), weights(&[1100, 1024], 1));
    dir.save_model("in", &config, &arrays, 2);
    for (input, output, options) in [
        ("in", "a", "e4m3 --unscaled --rounding stochastic"),
        ("in", "b", "fp8-tensor"),
        ("in", "c", "nvfp4 --rounding stochastic"),
        ("in", "d", "mxfp6 --fake-quant"),
        ("c-cpu", "e", "fp16"),
    ] {
        let [cpu, gpu] = ["cpu", "gpu"].map(|device| {
            parsed(
                &dir,
                &format!("convert {input} {output}-{device} --device {device} --to {options}"),
            )
        });
        assert_ne!(gpu["device"], cpu["device"]);
        // A GPU's slabs are larger, so the error's terms are added in another order.
        let [gpu, cpu] = [gpu, cpu].map(|mut report| {
            for tensor in report["tensors"].as_array_mut().unwrap() {
                let error = &mut tensor["relative_rms_error"];
                *error = json!(error.as_f64().map(|error| error as f32));
            }
            report
        });
        assert_eq!(gpu["tensors"], cpu["tensors"], "{options}");
        assert!(
            dir.snapshot(&format!("{output}-gpu")) == dir.snapshot(&format!("{output}-cpu")),
            "{options}"
        );
    }
}

/// A model whose second shard is `bytes` of zeros, which take no room on most disks.
fn slow_model(bytes: u64) -> Scratch {
    let dir = Scratch::new();
    dir.save_model("in", &json!({}), &named([("a", weights(&[8], 0)), ("b", weights(&[8], 1))]), 2);
    let entry = json!({ "dtype": "F64", "shape": [bytes / 8], "data_offsets": [0, bytes] });
    let header = with_header(&json!({ "b": entry }).to_string(), &[]);
    let shard = format!("in/{}", shard_name(1, 2));
    dir.write(&shard, &header);
    let file = std::fs::File::options().write(true).open(dir.path(&shard)).unwrap();
    file.set_len(header.len() as u64 + bytes).unwrap();
    dir
}

/// Starts a conversion, and returns once it is writing `file`.
fn started(dir: &Scratch, words: &str, file: &str) -> std::process::Child {
    let mut child = command(dir, words).stderr(std::process::Stdio::piped()).spawn().unwrap();
    while !dir.path(file).exists() {
        assert!(child.try_wait().unwrap().is_none(), "it ended before it could be stopped");
        std::thread::yield_now();
    }
    child
}

#[test]
fn a_killed_run_leaves_no_output_and_resumes() {
    let (dir, convert) = (slow_model(1 << 30), "convert in out --to e4m3 --unscaled --device cpu");
    let mut child = started(&dir, convert, &format!(".out.partial/new/{}", shard_name(1, 2)));
    child.kill().unwrap();
    assert!(!child.wait().unwrap().success());
    assert_eq!(dir.list(""), [".out.partial", "in"]);
    assert_says(&succeeds(&dir, convert), "resumed after 1 finished shard");
    assert_eq!(dir.list(""), ["in", "out"]);
    let found = dir.load("out");
    assert_eq!(
        found["a"].bytes,
        cast(&weights(&[8], 0).floats(), narrowcast::Format::FLOAT8_E4M3FN)
    );
    assert!(found["b"].bytes == vec![0; 1 << 27]);
}

#[cfg(unix)]
#[test]
fn ctrl_c_leaves_the_old_file_and_nothing_else() {
    let (dir, convert) = (
        slow_model(1 << 32),
        "convert in out.safetensors --to fp4 --unscaled --device cpu --force",
    );
    dir.write("out.safetensors", "old");
    let child = started(&dir, convert, ".out.safetensors.partial/new");
    let interrupt = format!("kill -INT {}", child.id());
    assert!(Command::new("sh").args(["-c", &interrupt]).status().unwrap().success());
    assert_says(&text(child.wait_with_output().unwrap().stderr), "interrupted");
    assert_eq!(dir.list(""), ["in", "out.safetensors"]);
    assert_eq!(dir.read("out.safetensors"), b"old");
}

/// A limit on file sizes fails a write as a full disk does, and needs no privilege.
#[cfg(unix)]
#[test]
fn a_full_disk_leaves_no_output_and_keeps_finished_shards() {
    let dir = slow_model(1 << 20);
    for output in ["out.safetensors", "out"] {
        let mut limited = Command::new("sh");
        let script = format!(
            "ulimit -f 64 && exec \"$0\" convert in {output} --to e4m3 --unscaled --device cpu"
        );
        limited.current_dir(dir.path("")).args(["-c", &script, BINARY]);
        fails(limited, 1, &format!("cannot write {output}"));
    }
    assert_eq!(dir.list(""), [".out.partial", "in"]);
    assert_eq!(dir.list(".out.partial/new"), [shard_name(0, 2)]);
    assert_eq!(
        parsed(&dir, "convert in out --to e4m3 --unscaled --device cpu")["resumed_shards"],
        1
    );
}

#[cfg(target_os = "linux")]
#[test]
fn a_hangup_cleans_up_unless_it_is_ignored() {
    let dir = slow_model(1 << 30);
    for (handling, left) in
        [("--default-signal", &["in"][..]), ("--ignore-signal", &["in", "out.safetensors"])]
    {
        let mut run = Command::new("env");
        run.current_dir(dir.path("")).args([&format!("{handling}=HUP"), BINARY]);
        let mut child =
            run.args(["convert", "in", "out.safetensors", "--to", "fp16"]).spawn().unwrap();
        while !dir.path(".out.safetensors.partial/new").exists() {
            assert!(child.try_wait().unwrap().is_none(), "it ended before it could be stopped");
        }
        let hang_up = format!("kill -HUP {}", child.id());
        assert!(Command::new("sh").args(["-c", &hang_up]).status().unwrap().success());
        assert_eq!(child.wait().unwrap().success(), left.len() == 2);
        assert_eq!(dir.list(""), left);
    }
}

#[test]
fn the_current_folder_is_filled_and_not_replaced() {
    let (dir, (config, arrays)) = (Scratch::new(), llama(16));
    dir.save_model("in", &config, &arrays, 2);
    dir.save_model("single", &config, &arrays, 1);
    std::fs::create_dir(dir.path("out")).unwrap();
    let inside = |words| {
        let mut command = command(&dir, words);
        command.current_dir(dir.path("out"));
        command
    };
    #[cfg(unix)]
    let inode = || std::os::unix::fs::MetadataExt::ino(&dir.path("out").metadata().unwrap());
    #[cfg(unix)]
    let before = inode();
    assert!(inside("convert ../in . --to f32").output().unwrap().status.success());
    #[cfg(unix)]
    assert_eq!(inode(), before);
    fails(inside("convert ../single . --to bf16"), 1, "--force");
    assert!(inside("convert ../single . --to bf16 --force").output().unwrap().status.success());
    assert_eq!(dir.list("out"), [".narrowcast.json", "config.json", "model.safetensors"]);
    assert_eq!(dir.load("out"), arrays);
}

#[test]
fn closed_streams_change_neither_the_work_nor_the_status() {
    let (dir, (config, arrays)) = (Scratch::new(), llama(128));
    dir.save_model("in", &config, &arrays, 1);
    for (words, code) in [
        ("convert in out --to fp8-row", 0),
        ("convert in out --to fp8-row", 1),
        ("convert in out.txt --to fp17", 2),
        ("inspect gone.npy", 1),
        ("compare in gone", 1),
        ("selftest", 1),
    ] {
        let closed = || std::io::pipe().unwrap().1;
        let status = command(&dir, words).stdout(closed()).stderr(closed()).status().unwrap();
        assert_eq!(status.code(), Some(code), "{words}");
    }
    assert_eq!(dir.list(""), ["in", "out"]);
}

#[test]
fn the_command_spells_options_as_flags_and_leaves_names_alone() {
    let dir = Scratch::new();
    dir.save("in.safetensors", &named([("`force`", f32s(&[1], &[1e5]))]));
    dir.write("in.bin", [0; 4]);
    for (words, status, reason) in [
        ("in.safetensors o.npy --to fp16", 1, "tensor `force`: element 0"),
        (
            "in.safetensors o.npy --to fp16",
            1,
            "with --overflow saturate, clamp, nan or ieee, choose",
        ),
        ("in.safetensors o.npy --to fp16 --include x", 1, "--include x matches no tensor"),
        ("in.safetensors o.npy --to nvfp4", 1, "or use --fake-quant"),
        ("in.bin o.npy --to fp16", 2, "name its format with --from"),
    ] {
        fails(command(&dir, &format!("convert {words}")), status, reason);
    }
}

#[test]
fn the_summary_of_a_scheme_ranks_tensors_by_their_error() {
    let dir = Scratch::new();
    // Under a scale of 1, e4m3fn rounds 17 to 16 and 100 to 96.
    let [a, b] = [17.0, 100.0].map(|value| f32s(&[1, 2], &[448.0, value]));
    dir.save("in.safetensors", &named([("a.weight", a), ("b.weight", b)]));
    let line = "convert in.safetensors out.safetensors --to fp8-row --force";
    let summary = succeeds(&dir, line);
    assert_says(&summary, "to fp8-row, with a relative error of 0.6426%");
    let words: Vec<_> = summary.split_whitespace().collect();
    assert!(words.ends_with(&["b.weight", "0.8714%", "a.weight", "0.2231%"]), "{summary}");
    assert!(!summary.contains("zero"), "{summary}");
    let error = parsed(&dir, line)["tensors"][1]["relative_rms_error"].as_f64().unwrap();
    assert!((error - 4.0 / 448f64.hypot(100.0)).abs() < 1e-15);
}
