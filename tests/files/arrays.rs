//! Casts between safetensors, npy and raw files.

use narrowcast::{Cast, Format, Overflow, Rounding, Target, files::Options};
use safetensors::Dtype;

use crate::support::*;

fn under(format: Format, policy: Overflow) -> Options {
    Options::to(Target::Cast(Cast::to(format).overflow(policy)))
}

#[test]
fn floats_are_cast_and_the_rest_is_kept() {
    let (dir, ids) = (Scratch::new(), array(Dtype::I64, &[1], 70_000i64.to_le_bytes()));
    let input = named([
        ("w", f32s(&[2, 1], &[0.1, 1e-9])),
        ("double", array(Dtype::F64, &[], (1.0 + 0.5f64.powi(11) + 0.5f64.powi(40)).to_le_bytes())),
        ("empty", f32s(&[0, 3], &[])),
        ("ids", ids.clone()),
        ("mask", array(Dtype::BOOL, &[3], [1, 0, 1])),
        ("phase", array(Dtype::C64, &[1], [7; 8])),
    ]);
    dir.write("in.safetensors", serialize(&input, &[("note", "\"é\"\n")]));
    let report = dir.convert("in.safetensors", "out.safetensors", &to("fp16")).unwrap();
    assert_eq!(report.total().became_zero, 1);
    let mut expected = input.clone();
    expected.extend(named([
        ("w", array(Dtype::F16, &[2, 1], [0x66, 0x2E, 0, 0])),
        ("double", array(Dtype::F16, &[], [0x01, 0x3C])),
        ("empty", array(Dtype::F16, &[0, 3], [])),
    ]));
    assert_eq!(dir.load("out.safetensors"), expected);
    assert_eq!(dir.metadata("out.safetensors")["note"], "\"é\"\n");

    dir.convert("in.safetensors", "glob.safetensors", &to("f32 *")).unwrap();
    assert_eq!(dir.load("glob.safetensors")["ids"], ids);
    dir.convert("in.safetensors", "named.safetensors", &to("f32 ids mask double !d*")).unwrap();
    let found = dir.load("named.safetensors");
    assert_eq!(found["ids"], f32s(&[1], &[70_000.0]));
    assert_eq!(found["mask"], f32s(&[3], &[1.0, 0.0, 1.0]));
    assert_eq!(found["double"], input["double"]);

    for (options, reason) in [
        ("fp16 ids", "70000, overflows float16"),
        ("fp16 phase", "imaginary part"),
        ("fp16 id*", "no tensor is selected: a cast takes floats"),
        ("fp16 !*", "no tensor is selected: `exclude` leaves none"),
        ("fp16 w x*", "`include: x*` matches no tensor"),
        ("fp16 !x", "`exclude: x` matches no tensor"),
        ("fp16 [", "`include`"),
        ("e3m4", "no dtype for float8_e3m4"),
        ("fp4", "would not end on a byte"),
    ] {
        dir.refuses("in.safetensors", "x.safetensors", &to(options), reason);
    }
}

#[test]
fn a_value_that_would_be_damaged_stops_the_cast() {
    let dir = Scratch::new();
    for (value, target, reason) in [
        (
            1e5,
            "fp16",
            "tensor w: element 400001, 100000.0, overflows float16; accept that with `overflow",
        ),
        (f32::INFINITY, "e4m3", "has no infinity; accept that with `overflow: saturate`, choose"),
        (7.0, "fp4", "overflows float4_e2m1fn; accept that with `overflow: saturate`, scale"),
        (f32::MAX, "e8m0 --fake-quant", "3.4028235e38, overflows float8_e8m0fnu;"),
        (f32::MAX, "custom:e10m4 --fake-quant", "overflows float32 on the way back; accept"),
        (128.0, "int8", "`overflow: saturate or wrap`"),
        (-1.0, "e8m0", "-1.0, is negative"),
        (f32::NAN, "fp4", "NaN, has no value in float4_e2m1fn"),
        (1e5, "fp16 --fake-quant", "overflows float16"),
    ] {
        // Of several, the first is named, whichever thread meets it.
        let mut values = vec![1.0; 700_000];
        values[400_001..].fill(value);
        dir.save("in.safetensors", &named([("w", f32s(&[700_000], &values))]));
        dir.refuses("in.safetensors", "out.safetensors", &to(target), reason);
    }
    dir.save("in.safetensors", &named([("w", f32s(&[2], &[300.0, -1e5]))]));
    for (format, policy, bytes, overflowed) in [
        (Format::FLOAT8_E4M3FN, Overflow::Saturate, [0x79, 0xFE], 1),
        (Format::FLOAT8_E5M2, Overflow::Ieee, [0x5D, 0xFC], 1),
        (Format::INT8, Overflow::Wrap, [44, 96], 2),
    ] {
        let name = format!("{format}.bin");
        let report = dir.convert("in.safetensors", &name, &under(format, policy)).unwrap();
        assert_eq!((dir.read(&name), report.total().overflowed), (bytes.to_vec(), overflowed));
    }
    dir.save("in.safetensors", &named([("w", f32s(&[1], &[f32::NEG_INFINITY]))]));
    dir.convert("in.safetensors", "kept.bin", &to("fp16")).unwrap();
    assert_eq!(dir.read("kept.bin"), [0, 0xFC]);
}

#[test]
fn pieces_round_as_the_whole_does_in_every_width() {
    let (dir, values) = (Scratch::new(), random(3 * 140_001, 1));
    dir.write("in.npy", npy(1, "<f4", false, "(3, 140001)", bytemuck::cast_slice(&values)));
    for format in ["bf16", "e4m3", "e2m3", "e2m1", "int4", "custom:e3m1", "f64", "c64"] {
        let format: Format = format.parse().unwrap();
        let cast = Cast::to(format).rounding(Rounding::Stochastic).seed(5);
        let (expected, losses) = narrowcast::convert_to_vec::<u8>(cast, &values).unwrap();
        let mut options = Options::to(Target::Cast(cast));
        options.force = true;
        assert_eq!(dir.convert("in.npy", "out.raw", &options).unwrap().total(), losses);
        assert!(dir.read("out.raw") == expected, "{format}");
        // npy takes a byte for each small code, and gives them back.
        dir.convert("in.npy", "out.npy", &options).unwrap();
        dir.convert_from(Some(format), "out.npy", "again.raw", &options).unwrap();
        assert!(dir.read("again.raw") == expected, "{format} through npy");
    }
}

#[test]
fn tensors_do_not_share_random_bits() {
    let (dir, same) = (Scratch::new(), f32s(&[256], &[1.0625; 256]));
    dir.save("in.safetensors", &named([("a", same.clone()), ("b", same)]));
    let cast = Cast::to(Format::FLOAT8_E4M3FN).rounding(Rounding::Stochastic);
    dir.convert("in.safetensors", "out.safetensors", &Options::to(Target::Cast(cast))).unwrap();
    let found = dir.load("out.safetensors");
    let agree = found["a"].bytes.iter().zip(&found["b"].bytes).filter(|(a, b)| a == b).count();
    assert!((96..160).contains(&agree), "{agree} of 256 agree");
}

#[test]
fn npy_is_read_in_every_order_and_version() {
    let dir = Scratch::new();
    let check = |file: Vec<u8>, shape: &[usize], values: &[f32]| {
        dir.write("x.NPY", file);
        dir.convert("x.NPY", "out.safetensors", &to("f32 --force")).unwrap();
        assert!(dir.load("out.safetensors") == named([("x", f32s(shape, values))]), "{shape:?}");
    };
    check(npy(1, ">f8", false, "()", &1.5f64.to_be_bytes()), &[], &[1.5]);
    check(npy(2, ">i2", false, "(2L,)", &[1, 0, 255, 255]), &[2], &[256.0, -1.0]);
    check(npy(3, "<f2", true, "(0, 4, 2)", &[]), &[0, 4, 2], &[]);
    check(npy(1, "|b1", true, "(2, 2)", &[0, 1, 0, 0]), &[2, 2], &[0.0, 0.0, 1.0, 0.0]);
    check(npy(1, "<f1", false, "(1,)", &[0x3C]), &[1], &[1.0]);
    for [a, b, c] in [[2, 3, 4], [700, 41, 39], [2, 1100, 1001], [1, 1030, 1031]] {
        let value = |at: usize| (at % a * b * c + at / a % b * c + at / a / b) as f32;
        let stored: Vec<_> = (0..a * b * c).flat_map(|at| value(at).to_be_bytes()).collect();
        let counting: Vec<_> = (0..a * b * c).map(|at| at as f32).collect();
        check(npy(1, ">f4", true, &format!("({a}, {b}, {c})"), &stored), &[a, b, c], &counting);
    }
    dir.write(
        "z.npy",
        npy(1, ">c8", false, "(1,)", &[1f32.to_be_bytes(), 2f32.to_be_bytes()].concat()),
    );
    dir.convert("z.npy", "z.bin", &to("complex32")).unwrap();
    assert_eq!(dir.read("z.bin"), [0, 0x3C, 0, 0x40]);
}

#[test]
fn npy_is_written_as_numpy_and_ml_dtypes_read_it() {
    let dir = Scratch::new();
    dir.save(
        "in.safetensors",
        &named([("w", f32s(&[2], &[1.0, -6.0])), ("other", f32s(&[], &[0.0]))]),
    );
    dir.refuses("in.safetensors", "out.npy", &to("fp16"), "pick one with `include`");
    for (target, descr, data) in [
        ("fp16", "<f2", &[0, 0x3C, 0, 0xC6][..]),
        ("bf16", "<V2", &[0x80, 0x3F, 0xC0, 0xC0]),
        ("e5m2", "<V1", &[0x3C, 0xC6]),
        ("fp4", "<V1", &[0x2, 0xF]),
        ("int8", "|i1", &[1, 0xFA]),
    ] {
        dir.convert("in.safetensors", "out.npy", &to(&format!("{target} w --force"))).unwrap();
        let header = format!("{{'descr': '{descr}', 'fortran_order': False, 'shape': (2,), }}");
        let expected =
            [b"\x93NUMPY\x01\0\x76\0", format!("{header:117}\n").as_bytes(), data].concat();
        assert_eq!(dir.read("out.npy"), expected);
    }
}

#[test]
fn a_format_is_never_guessed() {
    let dir = Scratch::new();
    dir.write("v.npy", npy(1, "<V1", false, "(1,)", &[0x38]));
    dir.write("f.npy", npy(1, "<f2", false, "(1,)", &[0, 0]));
    dir.write("o.npy", npy(1, "|O", false, "(1,)", &[0; 8]));
    dir.write("r.bin", [0; 6]);
    dir.write("p.bin", b"PK\x03\x04archive/data.pkl");
    dir.save("s.safetensors", &named([("w", f32s(&[], &[0.0]))]));
    for (input, from, reason) in [
        ("v.npy", None, "name the format with `format`"),
        ("v.npy", Some(Format::BFLOAT16), "which is not bfloat16"),
        ("v.npy", Some(Format::FLOAT4_E2M1FN), "0x38 is not a code"),
        ("f.npy", Some(Format::BFLOAT16), "which is not bfloat16"),
        ("o.npy", None, "dtype |O"),
        ("r.bin", None, "`format`"),
        ("r.bin", Some(Format::FLOAT32), "not a whole number"),
        ("p.bin", Some(Format::FLOAT32), "PyTorch pickle"),
        ("s.safetensors", Some(Format::FLOAT32), "names its own formats"),
    ] {
        let error = dir.convert_from(from, input, "out.bin", &to("f32")).unwrap_err();
        assert_says(&error.to_string(), reason);
    }
    assert!(!dir.path("out.bin").exists());
}

#[test]
fn unaligned_data_is_read_and_aligned_data_written() {
    let dir = Scratch::new();
    let header = r#"{"b":{"dtype":"U8","shape":[1],"data_offsets":[0,1]},"__metadata__":null,
        "w":{"dtype":"F32","shape":[1],"data_offsets":[1,5]}} "#;
    dir.write("in.safetensors", with_header(header, &[9, 0, 0, 0x80, 0x3F]));
    dir.convert("in.safetensors", "out.safetensors", &to("f64")).unwrap();
    let file = dir.read("out.safetensors");
    assert_eq!(
        (file.len() % 8, &file[file.len() - 9..]),
        (1, &[0, 0, 0, 0, 0, 0, 0xF0, 0x3F, 9][..])
    );
}
