//! Nothing is damaged: existing files, interruptions, and headers that lie.

use std::fs;
use std::sync::atomic::{AtomicU64, Ordering};

use narrowcast::Device;
use narrowcast::files::{Checkpoint, Error, Plan, Progress};

use crate::support::*;

#[test]
fn only_force_replaces_and_only_what_we_wrote() {
    let (dir, (config, arrays)) = (Scratch::new(), llama(16));
    dir.save_model("in", &config, &arrays, 2);
    dir.write("out.safetensors", "precious");
    dir.refuses("in", "out.safetensors", &to("fp16"), "replace it with `force`");
    dir.refuses("in", "out.safetensors", &to("e8m0 --unscaled --force"), "has no sign");
    dir.convert("in", "out.safetensors", &to("bf16 --force")).unwrap();
    assert_eq!(dir.load("out.safetensors"), arrays);

    fs::create_dir(dir.path("out")).unwrap();
    dir.refuses("in", "out", &to("fp16"), "replace it with `force`");
    dir.convert("in", "out", &to("fp16 --force")).unwrap();
    dir.refuses("in", "out", &to("e8m0 --unscaled --force"), "has no sign");
    dir.save_model("single", &config, &arrays, 1);
    dir.convert("single", "out", &to("bf16 --force")).unwrap();
    assert_eq!(dir.list("out"), [".narrowcast.json", "config.json", "model.safetensors"]);
    dir.write("out/notes.txt", "mine");
    dir.refuses("in", "out", &to("fp16 --force"), "holds notes.txt");
    dir.refuses("in", "single", &to("fp16 --force"), "which narrowcast did not write");

    dir.write("file", "");
    dir.write("folder.npy/x", "");
    dir.write(".new.partial/mine", "");
    dir.refuses("in", "file", &to("fp16 --force"), "not a folder");
    dir.refuses("in", "model.gguf", &to("fp16"), "or name a folder");
    dir.refuses("in", "gone/out", &to("fp16"), "its folder does not exist");
    dir.refuses("in", "folder.npy", &to("fp16 --force"), "not an ordinary file");
    dir.refuses("in", "new", &to("fp16"), "is in the way");
    dir.refuses("in", "missing/out", &to("fp16"), "cannot write");
    dir.refuses("out.safetensors", "out.txt", &to("fp16"), "must end in");
}

#[test]
fn the_output_never_touches_the_input() {
    let (dir, (config, arrays)) = (Scratch::new(), llama(16));
    dir.save_model("a/in", &config, &arrays, 1);
    let (file, force) = ("a/in/model.safetensors", to("fp16 --force"));
    dir.refuses("a/in", "a/in/../in/.", &force, "is the input");
    dir.refuses("a/in", "a", &force, "contains the input");
    dir.refuses("a/in", "a/in/out", &force, "inside the input");
    dir.refuses("a/in", file, &force, "the input");
    dir.refuses(file, file, &force, "is the input");
    #[cfg(unix)]
    {
        std::os::unix::fs::symlink(file, dir.path("soft.safetensors")).unwrap();
        std::os::unix::fs::symlink("a/in", dir.path("alias")).unwrap();
        fs::hard_link(dir.path(file), dir.path("hard.safetensors")).unwrap();
        dir.refuses(file, "soft.safetensors", &force, "is the input");
        dir.refuses("soft.safetensors", file, &force, "is the input");
        dir.refuses(file, "hard.safetensors", &force, "is the input");
        dir.refuses("a/in", "alias/out", &force, "inside the input");
    }
}

/// Calls a function with the number of elements done, and stops when it says so.
struct Watch<F>(AtomicU64, F);

impl<F: Fn(u64) -> bool + Sync> Progress for Watch<F> {
    fn advance(&self, elements: u64) {
        self.0.fetch_add(elements, Ordering::Relaxed);
    }

    fn should_stop(&self) -> bool {
        self.1(self.0.load(Ordering::Relaxed))
    }
}

fn watched(dir: &Scratch, output: &str, options: &str, stop: impl Fn(u64) -> bool + Sync) -> Error {
    let input = Checkpoint::open(dir.path("in")).unwrap();
    let plan = Plan::new(&input, dir.path(output), &to(options)).unwrap();
    plan.run(&Device::cpu(), &Watch(AtomicU64::new(0), stop)).unwrap_err()
}

#[test]
fn an_interrupted_folder_resumes_only_from_the_same_input_and_options() {
    let (dir, (config, arrays)) = (Scratch::new(), llama(32));
    dir.save_model("in", &config, &arrays, 9);
    // This falls between up_proj and gate_proj's shards, which share a scale.
    let interrupt = || {
        let error = watched(&dir, "out", "nvfp4", |done| done >= 3 * 48 * 32);
        assert!(matches!(error, Error::Interrupted) && !dir.path("out").exists());
    };
    let resumed = |options: &str| {
        let fresh = dir.convert("in", "fresh", &to(options)).unwrap();
        let report = dir.convert("in", "out", &to(options)).unwrap();
        assert_eq!((&report.losses, &report.errors), (&fresh.losses, &fresh.errors));
        assert_eq!(dir.snapshot("out"), dir.snapshot("fresh"));
        ["out", "fresh"].iter().for_each(|name| fs::remove_dir_all(dir.path(name)).unwrap());
        assert_eq!(dir.list(""), ["in"]);
        report.resumed_shards
    };
    interrupt();
    assert_eq!(resumed("nvfp4"), 3);
    interrupt();
    assert_eq!(resumed("nvfp4 !*.up_proj.*"), 0);
    interrupt();
    assert_eq!(resumed("nvfp4 --no-search"), 0);
    interrupt();
    dir.write(&format!(".out.partial/new/{}", shard_name(1, 9)), "damaged");
    assert_eq!(resumed("nvfp4"), 2);

    interrupt();
    let shard = format!("in/{}", shard_name(3, 9));
    let modified = dir.path(&shard).metadata().unwrap().modified().unwrap();
    // File times tick coarsely.
    std::thread::sleep(std::time::Duration::from_millis(30));
    dir.save(
        &shard,
        &dir.load(&shard).into_keys().map(|name| (name, weights(&[48, 32], 77))).collect(),
    );
    if cfg!(unix) {
        fs::File::open(dir.path(&shard)).unwrap().set_modified(modified).unwrap();
    }
    assert_eq!(resumed("nvfp4"), 0);
}

#[test]
fn an_interrupted_folder_resumes_only_with_the_same_importance() {
    let (dir, (config, arrays)) = (Scratch::new(), llama(32));
    dir.save_model("in", &config, &arrays, 9);
    let mut options = to("nvfp4 --force");
    options.importance = Some(dir.path("importance.safetensors"));
    let save = |value| {
        let entry = ("model.layers.0.mlp.down_proj.weight", f32s(&[32], &[value; 32]));
        dir.save("importance.safetensors", &named([entry]));
    };
    let input = Checkpoint::open(dir.path("in")).unwrap();
    let plan = || Plan::new(&input, dir.path("out"), &options).unwrap();
    save(1.0);
    for (changes, resumed) in [(false, 3), (true, 0)] {
        let stop = Watch(AtomicU64::new(0), |done| done >= 3 * 48 * 32);
        let first = plan();
        assert!(matches!(first.run(&Device::cpu(), &stop), Err(Error::Interrupted)));
        if changes {
            // File times tick coarsely.
            std::thread::sleep(std::time::Duration::from_millis(30));
            save(2.0);
        }
        assert_eq!(plan().run(&Device::cpu(), &()).unwrap().resumed_shards, resumed);
        if changes {
            assert_says(&first.run(&Device::cpu(), &()).unwrap_err().to_string(), "it changed");
        }
    }
}

#[test]
fn what_happens_during_a_run_is_noticed() {
    let (dir, (config, arrays)) = (Scratch::new(), llama(16));
    dir.save_model("in", &config, &arrays, 1);
    let error = watched(&dir, "out.safetensors", "fp16", |done| {
        let second = dir.convert("in", "out.safetensors", &to("f32")).unwrap_err();
        assert_says(&second.to_string(), "another run");
        done > 0
    });
    assert!(matches!(error, Error::Interrupted));
    assert_eq!(dir.list(""), ["in"]);

    let error = watched(&dir, "out.safetensors", "fp16", |_| {
        dir.write("out.safetensors", "theirs");
        false
    });
    assert_says(&error.to_string(), "replace it with `force`");
    assert_eq!(dir.read("out.safetensors"), b"theirs");

    let error = watched(&dir, "out", "fp16", |_| {
        let mut file =
            fs::File::options().append(true).open(dir.path("in/model.safetensors")).unwrap();
        std::io::Write::write_all(&mut file, b"x").is_err()
    });
    assert_says(&error.to_string(), "changed while");
    assert_eq!(dir.list(""), ["in", "out.safetensors"]);
}

#[test]
fn every_truncation_is_refused() {
    let dir = Scratch::new();
    let tensors = serialize(&named([("w", f32s(&[2], &[1.0, 2.0]))]), &[]);
    for (name, whole) in
        [("in.safetensors", tensors), ("in.npy", npy(2, "<f4", false, "(2,)", &[0; 8]))]
    {
        for len in 0..whole.len() {
            dir.write(name, &whole[..len]);
            dir.refuses(name, "out.bin", &to("fp16"), if len < 12 { name } else { "truncated" });
        }
        dir.write(name, [&whole[..], &[0]].concat());
        dir.refuses(name, "out.bin", &to("fp16"), name);
    }
}

#[test]
fn a_header_that_lies_or_passes_a_limit_is_refused() {
    let dir = Scratch::new();
    let entry = |name: &str, shape: &str, start: u64, end: u64| {
        format!(r#""{name}":{{"dtype":"F32","shape":[{shape}],"data_offsets":[{start},{end}]}}"#)
    };
    let file = |entries: &[String]| with_header(&format!("{{{}}}", entries.join(",")), &[0; 8]);
    let metadata = format!(r#""__metadata__":{{{}"":""}}"#, r#""":"","#.repeat(1_000_000));
    for (bytes, reason) in [
        ([u64::MAX.to_le_bytes(), [0; 8]].concat(), "the limit is 100000000"),
        ([99_999_999u64.to_le_bytes(), [0; 8]].concat(), "truncated"),
        (b"version https://git-lfs".to_vec(), "Git LFS pointer"),
        (file(&[entry("w", "1099511627776", 0, 1 << 42)]), "truncated"),
        (file(&[entry("w", "3", 0, 8)]), "not bytes 0 to 8"),
        (file(&[entry("w", "2", 8, 0)]), "not bytes 8 to 0"),
        (file(&[entry("w", "4294967296,4294967296", 0, u64::MAX)]), "not bytes"),
        (file(&[entry("w", "-2", 0, 8)]), "invalid header"),
        (file(&[entry("w", "1", 4, 8)]), "follows a gap"),
        (file(&[entry("w", "2", 0, 8), entry("v", "2", 0, 8)]), "overlaps"),
        (file(&[entry("w", "1", 0, 4), entry("w", "1", 4, 8)]), "holds w twice"),
        (file(&[entry("w", &format!("{}2", "1,".repeat(64)), 0, 8)]), "limit of 64"),
        (file(&[entry("w", "2", 0, 8).replace("F32", "F33")]), "unknown dtype F33"),
        (file(&vec![r#""__metadata__":{}"#.to_owned(); 2]), "duplicate field"),
        (file(&[metadata]), "limit of 1000000"),
    ] {
        dir.write("in.safetensors", bytes);
        dir.refuses("in.safetensors", "out.safetensors", &to("fp16"), reason);
    }
    for (bytes, reason) in [
        (npy(1, "<f4", false, "(1000000000000,)", &[]), "truncated"),
        (npy(1, "<f4", false, "(4294967296, 4294967296)", &[]), "no array"),
        (npy(1, "<f4", false, &"(".repeat(5000), &[]), "no array"),
        (b"\x93NUMPY\x02\0\xFF\xFF\xFF\xFF".to_vec(), "the limit is 65535"),
    ] {
        dir.write("in.npy", bytes);
        dir.refuses("in.npy", "out.bin", &to("fp16"), reason);
    }
}

#[test]
fn force_spares_a_file_that_changed_after_we_wrote_it() {
    let (dir, (config, arrays)) = (Scratch::new(), llama(16));
    dir.save_model("in", &config, &arrays, 1);
    dir.write("in/extra/notes.txt", "ours");
    dir.convert("in", "out", &to("fp16")).unwrap();
    for name in ["model.safetensors", "config.json", "extra/notes.txt"] {
        let file = format!("out/{name}");
        let (ours, time) =
            (dir.read(&file), dir.path(&file).metadata().unwrap().modified().unwrap());
        let mut theirs = ours.clone();
        *theirs.last_mut().unwrap() ^= 1;
        dir.write(&file, theirs);
        fs::File::options().write(true).open(dir.path(&file)).unwrap().set_modified(time).unwrap();
        dir.refuses("in", "out", &to("fp16 --force"), &format!("{name}, which has changed"));
        dir.write(&file, ours);
    }
    dir.convert("in", "out", &to("f32 --force")).unwrap();
    let error = watched(&dir, "out", "fp16 --force", |_| {
        dir.write("out/config.json", "theirs");
        false
    });
    assert_says(&error.to_string(), "has changed");
    // Version 0.1.0 listed only names.
    dir.write("out/.narrowcast.json", r#"{"files":["model.safetensors","config.json"]}"#);
    dir.refuses("in", "out", &to("fp16 --force"), "has no checksums");
}

#[test]
fn force_knows_our_files_however_their_pieces_were_written() {
    let (dir, (config, mut arrays)) = (Scratch::new(), llama(128));
    for (layer, shape) in [(1, [1280, 384]), (2, [2, 1 << 18])] {
        arrays.insert(format!("model.layers.{layer}.mlp.down_proj.weight"), weights(&shape, 1));
    }
    dir.save_model("in", &config, &arrays, 2);
    for target in ["fp8-tensor", "fp8-row", "fp8-block", "nvfp4", "mxfp4", "fp16", "f32"] {
        dir.convert("in", "out", &to(&format!("{target} *.down_proj.* --force"))).unwrap();
    }
}

#[cfg(unix)]
#[test]
fn an_output_is_as_private_as_its_input_and_as_what_it_replaces() {
    use std::os::unix::fs::PermissionsExt;
    let (dir, (config, arrays)) = (Scratch::new(), llama(16));
    let shared = |name: &str| dir.path(name).metadata().unwrap().permissions().mode() & 0o077;
    let set = |name: &str, mode| {
        fs::set_permissions(dir.path(name), fs::Permissions::from_mode(mode)).unwrap();
    };
    dir.save_model("in", &config, &arrays, 1);
    dir.write("in/notes.txt", "");
    let (file, usual) = ("in/model.safetensors", shared("in/notes.txt"));
    set("in/notes.txt", 0o600);
    set(file, 0o640);
    dir.convert("in", "out", &to("fp16")).unwrap();
    dir.convert(file, "out.safetensors", &to("fp16")).unwrap();
    let names = ["out/notes.txt", "out/model.safetensors", "out.safetensors", "out/config.json"];
    assert_eq!(names.map(shared), [0, usual & 0o070, usual & 0o070, usual]);

    set("out", 0o700);
    set("out.safetensors", 0o600);
    for output in ["out", "out.safetensors"] {
        dir.convert("in", output, &to("f32 --force")).unwrap();
        assert_eq!(shared(output), 0);
    }
    set("in", 0o700);
    dir.convert("in", "new.safetensors", &to("fp16")).unwrap();
    assert_eq!(shared("new.safetensors"), 0);
    watched(&dir, "staged", "fp16", |_| {
        assert_eq!(shared(".staged.partial"), 0);
        true
    });
}
