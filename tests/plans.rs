//! The rules that keep kernels at a GPU's memory limit, held on plans so that no GPU is needed.
//! `docs/architecture.md` gives the measurements behind them.

use narrowcast::wgsl::{Kernel, Options, Plan};
use narrowcast::{Cast, Format, Operation, Scaling, Scheme, Shape};

const LARGE: Shape = Shape::new(4096, 4096);
const VALUES: [Format; 3] = [Format::BFLOAT16, Format::FLOAT16, Format::FLOAT32];

fn plan(operation: Operation) -> Plan {
    Plan::new(operation, Options::default()).unwrap()
}

/// The value of one of the kernel's constants, if it has that one.
fn constant(source: &str, name: &str) -> Option<u32> {
    let line = source.lines().find_map(|line| line.strip_prefix(&format!("const {name} = ")))?;
    Some(line.trim_end_matches("u;").parse().unwrap())
}

/// Every cast and round trip between named real formats, and every preset's three verbs.
fn operations(shape: Shape) -> Vec<Operation> {
    let real = || Format::ALL.iter().copied().filter(|format| !format.is_complex());
    let mut all = Vec::new();
    for (from, to) in real().flat_map(|from| real().map(move |to| (from, Cast::to(to)))) {
        all.extend(
            [Operation::convert, Operation::round_trip]
                .map(|verb| verb(to, from, shape.elements())),
        );
    }
    all.extend(scaled(shape));
    all
}

fn scaled(shape: Shape) -> impl Iterator<Item = Operation> {
    let verbs = [Operation::quantize, Operation::dequantize, Operation::fake_quantize];
    let pairs =
        Scheme::PRESETS.iter().flat_map(|&(_, scheme)| VALUES.map(|format| (scheme, format)));
    pairs.flat_map(move |(scheme, format)| verbs.map(|verb| verb(scheme, format, shape)))
}

fn main_kernel(operation: Operation) -> Kernel {
    plan(operation).kernels()[0]
}

#[test]
fn where_the_output_is_the_wider_side_neighbours_store_neighbouring_vectors() {
    let mut checked = 0;
    for operation in operations(LARGE) {
        let (from, to) =
            (operation.input_format().storage_bits(), operation.output_format().storage_bits());
        if to < from.max(8) {
            continue;
        }
        let source = main_kernel(operation).source();
        // A unit is one store of 16 bytes, and two neighbours' units make a sector.
        assert!(source.contains("output: array<vec4<u32>>"), "{operation}");
        assert_eq!(constant(&source, "OUTPUT_WORDS"), Some(4), "{operation}");
        assert!(constant(&source, "TEAM").is_none_or(|team| team % 2 == 0), "{operation}");
        checked += 1;
    }
    assert!(checked > 900, "{checked}");
}

#[test]
fn a_unit_is_at_most_16_elements_of_text_and_64_adjacent_bytes() {
    for operation in operations(LARGE).into_iter().chain(scaled(Shape::new(99, 5001))) {
        for kernel in plan(operation).kernels() {
            let source = kernel.source();
            assert!(source.matches("= map_element(").count() <= 16, "{operation}");
            let words = constant(&source, "INPUT_WORDS").unwrap_or(0);
            let held = constant(&source, "HELD_UNITS").unwrap_or(1);
            // A team of one takes adjacent units, and any other invocation takes them far apart.
            let adjacent = if constant(&source, "TEAM") == Some(1) { words * held } else { words };
            assert!(adjacent <= 16 && words * held <= 32, "{operation}");
        }
    }
}

#[test]
fn widening_spreads_its_fixed_costs_over_four_units() {
    let widening =
        |operation: &Operation| operation.input_format().bits() < operation.output_format().bits();
    for operation in operations(LARGE).into_iter().filter(widening) {
        assert_eq!(
            constant(&main_kernel(operation).source(), "HELD_UNITS"),
            Some(4),
            "{operation}"
        );
    }
}

#[test]
fn teams_suit_their_blocks() {
    for (scheme, columns, team, turns) in [
        (Scheme::FP8_ROW, 8192, 128, 4),
        (Scheme::FP8_BLOCK, 8192, 256, 4),
        (Scheme::FP8_GROUP, 8192, 4, 2),
        (Scheme::MXFP4, 8192, 1, 2),
        (Scheme::FP8_ROW, 80, 5, 1),
        (Scheme::FP8_ROW, 96, 3, 2),
    ] {
        let source =
            main_kernel(Operation::quantize(scheme, Format::BFLOAT16, Shape::new(256, columns)))
                .source();
        assert_eq!(
            [constant(&source, "TEAM"), constant(&source, "HELD_UNITS")],
            [Some(team), Some(turns)],
            "{scheme}"
        );
    }
}

#[test]
fn heads_of_80_and_96_need_no_atomic_store() {
    for operation in [80, 96].into_iter().flat_map(|columns| scaled(Shape::new(4096, columns))) {
        assert!(!main_kernel(operation).source().contains("output: array<atomic"), "{operation}");
    }
}

#[test]
fn only_a_maximum_of_the_whole_tensor_takes_a_second_dispatch() {
    for shape in [Shape::new(512, 4096), Shape::new(4096, 80), Shape::new(256, 5001)] {
        for &(name, scheme) in Scheme::PRESETS {
            let dispatches = |scaling| {
                plan(Operation::quantize(scheme.scaling(scaling), Format::BFLOAT16, shape))
                    .dispatches
                    .len()
            };
            let spans_tensor = name.ends_with("tensor") || name == "nvfp4";
            assert_eq!(
                dispatches(Scaling::Dynamic),
                if spans_tensor { 2 } else { 1 },
                "{name} {shape}"
            );
            assert_eq!(
                [Scaling::Amax(4.5), Scaling::Supplied, Scaling::Delayed].map(dispatches),
                [1, 1, 3],
                "{name} {shape}"
            );
        }
    }
}
