//! What can be known about the shaders with no adapter.

use naga::back::{glsl, hlsl, msl, spv};
use naga::valid::{Capabilities, ModuleInfo, ValidationFlags, Validator};
use naga::{BinaryOperator, Expression, Literal, Module, ScalarKind, ShaderStage};
use narrowcast::wgsl::{self, Kernel, Limits, Options, Plan};
use narrowcast::{
    Block, Cast, Format, Operation, Orientation, ScaleLayout, Scaling, Scheme, Shape, selftest,
};

/// Every kind of kernel, under every option.
fn kernels() -> Vec<Kernel> {
    let (bf16, odd) = (Format::BFLOAT16, Shape::new(300, 333));
    let plain =
        selftest::suite().step_by(3).map(|case| (case.unwrap().operation(), Options::default()));
    let limits = Limits { storage_buffers: 4, ..Limits::default() };
    let counting =
        Options { limits, count_losses: true, shared_buffer: true, ..Options::default() };
    let in_place = Options { in_place: true, record_amax: true, ..Options::default() };
    let others = [
        (Operation::round_trip(Cast::to(Format::FLOAT4_E2M1FN), bf16, 99), counting),
        (Operation::convert(Cast::to(Format::INT64), Format::FLOAT64, 99), counting),
        (Operation::quantize(Scheme::FP8_TENSOR.scaling(Scaling::Delayed), bf16, odd), counting),
        (Operation::quantize(Scheme::NVFP4.scaling(Scaling::Delayed), bf16, odd), counting),
        (Operation::quantize(Scheme::MXFP6.scaling(Scaling::Amax(1.0)), bf16, odd), counting),
        (Operation::quantize(Scheme::FP8_ROW, bf16, Shape::new(3, 1 << 15)), counting),
        (Operation::quantize(Scheme::FP8_BLOCK, bf16, Shape::new(256, 256)), counting),
        (Operation::quantize(Scheme::NVFP4, bf16, Shape::new(256, 256)), counting),
        (
            Operation::quantize(Scheme::NVFP4.block(Block::ROW), bf16, Shape::new(2, 1 << 20)),
            counting,
        ),
        (Operation::quantize(Scheme::FP8_TENSOR, bf16, odd), counting),
        (
            Operation::quantize(Scheme::MXFP4, bf16, odd)
                .orientation(Orientation::Both)
                .scale_layout(ScaleLayout::Tiled),
            counting,
        ),
        (
            Operation::convert(Cast::to(bf16), Format::FLOAT64, 0)
                .with_shape(odd)
                .orientation(Orientation::Transposed),
            counting,
        ),
        (Operation::fake_quantize(Scheme::NVFP4, bf16, odd), in_place),
        (Operation::dequantize(Scheme::MXFP4, Format::FLOAT64, odd), counting),
    ];
    let mut all = Plan::default();
    for (operation, options) in plain.chain(others) {
        let dispatches = Plan::new(operation, options).unwrap().dispatches;
        assert!(
            dispatches.iter().all(|it| it.bindings.len() as u32 <= options.limits.storage_buffers)
        );
        all.dispatches.extend(dispatches);
    }
    all.kernels()
}

/// Parses and validates, with no optional feature.
fn compile(source: &str) -> (Module, ModuleInfo) {
    let module = naga::front::wgsl::parse_str(source)
        .unwrap_or_else(|e| panic!("{}", e.emit_to_string(source)));
    let info =
        Validator::new(ValidationFlags::all(), Capabilities::empty()).validate(&module).unwrap();
    (module, info)
}

fn translate(module: &Module, info: &ModuleInfo) {
    assert!(!spv::write_vec(module, info, &Default::default(), None).unwrap().is_empty());
    let options = msl::Options { lang_version: (2, 0), ..Default::default() };
    let (_, metal) = msl::write_string(module, info, &options, &Default::default()).unwrap();
    metal.entry_point_names[0].as_ref().unwrap();
    let (mut text, options, pipeline) = (String::new(), Default::default(), Default::default());
    let direct3d =
        hlsl::Writer::new(&mut text, &options, &pipeline).write(module, info, None).unwrap();
    direct3d.entry_point_names[0].as_ref().unwrap();
    let mut seen = std::collections::HashSet::new();
    assert!(
        text.lines().filter(|line| line.starts_with("typedef")).all(|line| seen.insert(line)),
        "FXC refuses this"
    );
    let options = glsl::Options { version: glsl::Version::new_gles(310), ..Default::default() };
    let entry_point = "main".to_owned();
    let pipeline =
        glsl::PipelineOptions { shader_stage: ShaderStage::Compute, entry_point, multiview: None };
    glsl::Writer::new(&mut text, module, info, &options, &pipeline, Default::default())
        .unwrap()
        .write()
        .unwrap();
}

/// The functions with a shift whose count is neither a literal under 32 nor masked with 31.
fn unbounded_shifts(module: &Module) -> Vec<String> {
    let functions = module
        .functions
        .iter()
        .map(|(_, f)| f)
        .chain(module.entry_points.iter().map(|e| &e.function));
    let has_one = |function: &&naga::Function| {
        let all = &function.expressions;
        let is_small = |count| matches!(all[count], Expression::Literal(Literal::U32(..32)));
        all.iter().any(|(_, expression)| match *expression {
            Expression::Binary {
                op: BinaryOperator::ShiftLeft | BinaryOperator::ShiftRight,
                right,
                ..
            } => match all[right] {
                Expression::Binary { op: BinaryOperator::And, right: mask, .. } => !is_small(mask),
                Expression::Splat { value, .. } => !is_small(value),
                _ => !is_small(right),
            },
            _ => false,
        })
    };
    functions.filter(has_one).filter_map(|function| function.name.clone()).collect()
}

/// The functions with an expression that `is_wanted`, given the kind of scalar that it yields.
fn functions_with(
    module: &Module,
    info: &ModuleInfo,
    is_wanted: fn(&Expression, Option<ScalarKind>) -> bool,
) -> Vec<String> {
    let functions = module.functions.iter().map(|(handle, function)| (function, &info[handle]));
    let entries = module
        .entry_points
        .iter()
        .enumerate()
        .map(|(nth, e)| (&e.function, info.get_entry_point(nth)));
    let has_one = |(function, types): &(&naga::Function, &naga::valid::FunctionInfo)| {
        function.expressions.iter().any(|(handle, expression)| {
            is_wanted(expression, types[handle].ty.inner_with(&module.types).scalar_kind())
        })
    };
    functions
        .chain(entries)
        .filter(has_one)
        .filter_map(|(function, _)| function.name.clone())
        .collect()
}

fn float_users(module: &Module, info: &ModuleInfo) -> Vec<String> {
    functions_with(module, info, |_, kind| kind == Some(ScalarKind::Float))
}

/// NVIDIA's driver 580 miscompiles a `select` between booleans beside an `all` of a comparison.
fn miscompiled_on_nvidia(module: &Module, info: &ModuleInfo) -> Vec<String> {
    functions_with(module, info, |expression, kind| {
        kind == Some(ScalarKind::Bool)
            && matches!(expression, Expression::Select { .. } | Expression::Relational { .. })
    })
}

fn assert_portable(module: &Module, info: &ModuleInfo) {
    assert_eq!(unbounded_shifts(module), [""; 0]);
    assert_eq!(miscompiled_on_nvidia(module, info), [""; 0]);
    for name in float_users(module, info) {
        assert!(
            include_str!("../shaders/library/floats.wgsl").contains(&format!("fn {name}(")),
            "{name}"
        );
    }
}

#[test]
fn every_kind_of_kernel_is_portable_and_binds_what_it_says() {
    let mut kinds: Vec<_> = kernels().iter().map(Kernel::name).collect();
    kinds.sort();
    kinds.dedup();
    let all = "apply apply_tail clear convert convert_tail epilogue fused maxima pad partials partials_tail prologue scales";
    assert_eq!(kinds.join(" "), all);
    for kernel in kernels() {
        let (module, info) = compile(&kernel.source());
        assert_portable(&module, &info);
        translate(&module, &info);
        let used = module
            .global_variables
            .iter()
            .filter(|(handle, _)| !info.get_entry_point(0)[*handle].is_empty());
        let mut used: Vec<_> =
            used.filter_map(|(_, variable)| Some(variable.binding?.binding)).collect();
        used.sort();
        let promised: Vec<_> =
            [0].into_iter().chain(kernel.storage().map(|(role, _)| role as u32)).collect();
        assert_eq!(used, promised, "{kernel:?}");
    }
}

#[test]
fn the_library_is_portable_prefixed_and_binds_nothing() {
    let (module, info) = compile(&wgsl::library());
    assert_portable(&module, &info);
    assert!(module.global_variables.is_empty() && module.entry_points.is_empty());
    let functions = module.functions.iter().map(|(_, function)| &function.name);
    let constants = module.constants.iter().map(|(_, constant)| &constant.name);
    let types = module.types.iter().map(|(_, ty)| &ty.name);
    for name in functions.chain(constants).chain(types).flatten() {
        assert!(name.to_lowercase().starts_with("nc"), "{name}");
    }
}

#[test]
fn the_library_has_what_its_manual_names_and_compiles_its_examples() {
    let (manual, library) = (include_str!("../docs/wgsl.md"), wgsl::library());
    for example in manual.split("```wgsl").skip(1) {
        compile(&(example.split_once("```").unwrap().0.to_owned() + &library));
    }
    let words = manual.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    for name in words.filter(|word| word.starts_with("nc_") && *word != "nc_") {
        assert!(library.contains(&format!("fn {name}(")), "{name}");
    }
}

#[test]
fn the_checks_catch_what_they_look_for() {
    let (module, info) = compile(
        "fn shifts(a: u32) -> u32 { return select(a, a << a, a < 32u); }
        fn floats(a: u32) -> u32 { return u32(log2(f32(a))); }
        fn chooses(a: u32) -> bool { return select(a > 1u, a > 9u, a == 5u); }
        fn reduces(a: vec2<u32>) -> bool { return all(a == a.yx); }",
    );
    assert_eq!(miscompiled_on_nvidia(&module, &info), ["chooses", "reduces"]);
    assert_eq!(
        (unbounded_shifts(&module), float_users(&module, &info)),
        (vec!["shifts".into()], vec!["floats".into()])
    );
}

#[test]
fn a_format_of_more_than_32_bits_does_not_compile_with_one_word_codes() {
    let compiles = |call: String| {
        let custom = wgsl::format_constant("NC_CUSTOM", "custom:e11m30".parse().unwrap()).unwrap();
        let source = format!("fn user() {{ _ = {call}; }}\n{custom}{}", wgsl::library());
        let mut validator = Validator::new(ValidationFlags::all(), Capabilities::empty());
        naga::front::wgsl::parse_str(&source)
            .is_ok_and(|module| validator.validate(&module).is_ok())
    };
    for call in [
        "nc_decode(0u, FORMAT)",
        "nc_encode(0u, NcCast(FORMAT, NC_NEAREST_EVEN, NC_OVERFLOW_CLAMP), 0u)",
        "nc_convert(0u, FORMAT, NcCast(NC_BFLOAT16, NC_NEAREST_EVEN, NC_OVERFLOW_CLAMP), 0u)",
        "nc_dequantize(0u, 0u, NC_MXFP4, FORMAT)",
    ] {
        assert!(compiles(call.replace("FORMAT", "NC_INT32")), "{call}");
        for wide in ["NC_FLOAT64", "NC_INT64", "NC_UINT64", "NC_CUSTOM"] {
            assert!(!compiles(call.replace("FORMAT", wide)), "{call}, {wide}");
        }
    }
}

#[test]
fn a_constant_needs_a_proper_name() {
    assert!(wgsl::format_constant("a; b", Format::FLOAT16).is_err());
}

#[test]
#[ignore = "writes each kind of kernel to the folder in NARROWCAST_KERNELS, for other compilers"]
fn write_kernels() {
    let folder = std::path::PathBuf::from(std::env::var("NARROWCAST_KERNELS").unwrap());
    for (nth, kernel) in kernels().iter().enumerate() {
        std::fs::write(folder.join(format!("{nth:03}_{}.wgsl", kernel.name())), kernel.source())
            .unwrap();
    }
}
