//! The `devices`, `selftest` and `wgsl` commands.
#![cfg(feature = "cli")]

use std::process::Command;

use narrowcast::selftest::{Case, random_cases, random_operation, suite};
use narrowcast::wgpu::DeviceType;
use narrowcast::{Cast, Device, Format, Gpu, Operation};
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

/// This is where `cargo test` runs the whole suite. A second software adapter would add only time.
#[test]
fn selftest_passes_on_the_best_adapter_and_on_all_hardware() {
    let adapters = pollster::block_on(Gpu::adapters(None)).unwrap_or_else(|why| panic!("{why}"));
    for (nth, info) in adapters.iter().map(|adapter| adapter.get_info()).enumerate() {
        if nth > 0 && info.device_type == DeviceType::Cpu {
            continue;
        }
        let name = Gpu::describe(&info);
        let choice = [("WGPU_ADAPTER_NAME", name.as_str())];
        let (status, report, errors) = run("selftest", &choice[..nth.min(1)]);
        assert!(status == 0 && report.ends_with("passed\n"), "{report}{errors}");
        for part in
            [&format!("device:  {name}"), &format!(": {} cases", suite().len()), " 0 failed"]
        {
            assert!(report.contains(part), "{report}");
        }
        assert!(run("devices", &[]).1.contains(&name));
    }
}

#[test]
fn the_suite_has_every_case_both_ways_and_float64_that_overflows() {
    let cases: Vec<Case> = suite().map(Result::unwrap).collect();
    for pair in cases.chunks(2) {
        assert!(pair[0].is_counted() && !pair[1].is_counted());
        assert!((pair[0].operation(), pair[0].input()) == (pair[1].operation(), pair[1].input()));
    }
    for (to, bits) in
        [(Format::FLOAT32, 0xE359_E049_7476_CBC9), (Format::FLOAT4_E2M1FN, 7f64.to_bits())]
    {
        let operation = Operation::convert(Cast::to(to), Format::FLOAT64, 8192);
        let case = cases.iter().find(|case| case.operation() == operation).unwrap();
        assert!(case.input().chunks(8).any(|code| code == bits.to_le_bytes()), "{to}");
    }
}

#[test]
fn random_operations_are_valid_and_of_every_kind() {
    let operations: Vec<_> = (0..2000).map(random_operation).collect();
    let count = |is: &dyn Fn(&Operation) -> bool| operations.iter().filter(|it| is(it)).count();
    assert!((800..1200).contains(&count(&|it| it.scales_bytes() > 0)));
    assert!(count(&|it| it.input_format() == Format::FLOAT64) > 100);
    assert!(
        count(&|it| it.input_format().bits() > 32 && !Format::ALL.contains(&it.input_format()))
            > 20
    );
    for &format in Format::ALL {
        assert!(count(&|it| it.input_format() == format) > 0, "{format}");
        assert!(count(&|it| it.output_format() == format) > 0, "{format}");
    }
    for seed in 0..40 {
        let cases: Vec<Case> = random_cases(seed).map(Result::unwrap).collect();
        assert_eq!(cases.iter().filter(|case| case.is_counted()).count() * 2, cases.len());
        cases[0].check(&Device::cpu()).unwrap_or_else(|error| panic!("seed {seed}: {error}"));
    }
}

#[test]
fn selftest_sweeps_random_operations_and_repeats_one() {
    let (status, report, errors) = run("selftest --random 1 --seed 100", &[]);
    assert!(status == 0 && report.contains("from 100;"), "{report}{errors}");
    assert!(report.contains(" random operations: ") && !report.contains(": 0 cases"), "{report}");
    let (status, report, errors) = run("selftest --seed 101", &[]);
    let line = format!("seed 101, {}: 6 cases", random_operation(101));
    assert!(status == 0 && report.contains(&line), "{report}{errors}");
    for nonsense in ["--random 0", "--random soon", "--random 1 --exhaustive", "--seed -1"] {
        assert_eq!(run(&format!("selftest {nonsense}"), &[]).0, 2, "{nonsense}");
    }
}

/// With GLSL 3.30, Mesa's OpenGL claims compute shaders and cannot be opened, as NVIDIA's does. With
/// its version forced to 4.5 as well, only opening it shows that.
#[test]
#[cfg(target_os = "linux")]
#[ignore = "needs Mesa's OpenGL and Vulkan drivers"]
fn an_adapter_that_cannot_be_opened_is_explained_and_never_chosen() {
    for (version, reason) in [("3.3", "it has OpenGL 3.3"), ("4.5", "opening it failed")] {
        let broken = |backends| {
            [
                ("MESA_GL_VERSION_OVERRIDE", version),
                ("MESA_GLSL_VERSION_OVERRIDE", "330"),
                ("WGPU_BACKEND", backends),
            ]
        };
        let explained = format!("[Gl, software] cannot be used: {reason}");
        let (status, list, _) = run("devices", &broken("vulkan,gl"));
        assert!(status == 0 && list.contains(&explained), "{list}");
        assert_eq!(list.matches("[Gl").count(), 1, "{list}");
        let (status, report, errors) = run("selftest --seed 1", &broken("vulkan,gl"));
        assert!(status == 0 && report.contains("[Vulkan"), "{report}{errors}");
        let (status, _, errors) = run("selftest --device [gl", &broken("vulkan,gl"));
        assert!(status == 1 && errors.contains(&explained), "{errors}");

        // scripts/test installs an adapter when it reads these words.
        let (status, _, errors) = run("devices", &broken("gl"));
        assert!(status == 0 && errors.contains("no GPU adapter was found"), "{errors}");
        let (status, _, errors) = run("selftest", &broken("gl"));
        assert!(
            status == 1 && errors.contains(&explained) && errors.contains("mesa-vulkan-drivers")
        );
    }
}

#[test]
fn threads_may_list_and_open_adapters_at_once() {
    let open_all = || {
        for adapter in pollster::block_on(Gpu::adapters(None)).unwrap_or_else(|why| panic!("{why}"))
        {
            pollster::block_on(Gpu::from_adapter(&adapter, adapter.limits())).unwrap();
        }
        Gpu::open().unwrap().name()
    };
    let names = [(); 4].map(|()| std::thread::spawn(open_all)).map(|thread| thread.join().unwrap());
    assert!(names.iter().all(|name| *name == names[0]), "{names:?}");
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
        (&"fused".into(), &16.into())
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
