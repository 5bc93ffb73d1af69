//! The `devices`, `selftest` and `wgsl` commands.
#![cfg(feature = "cli")]

use std::process::Command;

use serde_json::Value;

/// The exit status, stdout and stderr.
fn run(arguments: &str, environment: &[(&str, &str)]) -> (i32, String, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_narrowcast"));
    let output =
        command.args(arguments.split(' ')).envs(environment.iter().copied()).output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    (output.status.code().unwrap(), text(output.stdout), text(output.stderr))
}

fn json(arguments: &str) -> Value {
    serde_json::from_str(&run(arguments, &[]).1).unwrap()
}

const NO_ADAPTER: &[(&str, &str)] = &[("WGPU_BACKEND", "noop")];

#[test]
fn selftest_passes_on_the_best_adapter() {
    let (status, report, errors) = run("selftest", &[]);
    assert!(
        status == 0 && report.contains(" 0 failed") && report.ends_with("passed\n"),
        "{report}{errors}"
    );
    let name = report.lines().find_map(|line| line.strip_prefix("device:  ")).unwrap();
    assert!(name != "CPU" && run("devices", &[]).1.contains(name));
}

#[test]
fn with_no_adapter_selftest_fails_and_says_how_to_get_one() {
    let (status, _, errors) = run("selftest", NO_ADAPTER);
    assert!(status == 1 && errors.contains("mesa-vulkan-drivers"), "{errors}");
    let (status, list, errors) = run("devices", NO_ADAPTER);
    assert!(status == 0 && list.contains("takes the CPU") && errors.contains("no GPU adapter"));
}

#[test]
fn the_environment_names_an_adapter() {
    let (status, _, errors) = run("selftest", &[("WGPU_ADAPTER_NAME", "nonesuch")]);
    assert!(status == 1 && errors.contains("no adapter is named \"nonesuch\""), "{errors}");
}

#[test]
fn wgsl_prints_the_library_or_kernels_that_compile() {
    assert!(run("wgsl", &[]).1.contains("fn nc_encode("));
    naga::front::wgsl::parse_str(&run("wgsl --from f32 --to nvfp4", &[]).1).unwrap();
    let variants = json("wgsl --from bf16 --to fp8-row --json");
    let kernels = variants["kernels"].as_array().unwrap();
    assert_eq!(
        (&kernels[0]["name"], &kernels[0]["elements_per_invocation"]),
        (&"fused".into(), &32.into())
    );
    for kernel in kernels {
        let module = naga::front::wgsl::parse_str(kernel["source"].as_str().unwrap()).unwrap();
        assert_eq!(kernel["entry_point"], module.entry_points[0].name);
    }
    for shape in ["7x333", "9x3072", "2x99999", "5x8"] {
        let plan = json(&format!("wgsl --from bf16 --to fp8-row --json --shape {shape}"));
        assert!(
            plan["kernels"].as_array().unwrap().iter().all(|kernel| kernels.contains(kernel)),
            "{shape}"
        );
    }
}

#[test]
fn wgsl_plans_a_shape_and_refuses_nonsense() {
    let plan = json("wgsl --from mxfp4 --to bf16 --shape 2x3x64 --json");
    assert_eq!(plan["buffers"], serde_json::json!({ "input": 192, "output": 768, "scales": 12 }));
    assert_eq!(plan["dispatches"][0]["workgroups"], 1);
    for nonsense in [
        "--from f32",
        "--from mxfp4 --to nvfp4",
        "--from f64 --to mxfp4",
        "--from f32 --to bf16 --in-place",
    ] {
        assert_eq!(run(&format!("wgsl {nonsense}"), &[]).0, 2, "{nonsense}");
    }
}
