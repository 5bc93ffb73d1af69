//! Scaled quantization against torchao, and against PyTorch's float32 arithmetic.

use narrowcast::{Format, Job, Quantized, Shape, Values, ValuesMut};

use crate::support::RUNNERS;
use crate::tables::{crc32, file, rows};

fn assert_equals(oracle: &str, at_least: usize) {
    let table: Vec<_> = rows::<10>("schemes.tsv").into_iter().filter(|r| r[0] == oracle).collect();
    assert!(table.len() >= at_least, "only {} rows", table.len());
    for [_, name, rows, columns, scheme, codes, scales, outer, restored @ ..] in table {
        let shape = Shape::new(rows.parse().unwrap(), columns.parse().unwrap());
        let (bytes, len) = (file(&name), shape.elements());
        let values = Values::new(Format::BFLOAT16, &bytes, len).unwrap();
        for (runner, run) in RUNNERS {
            let case = format!("{runner}, {scheme} of {name}");
            let mut quantized = Quantized::new(scheme.parse().unwrap(), shape).unwrap();
            run(Job::quantize(values, &mut quantized).unwrap()).unwrap();
            assert_eq!(f64::from(quantized.tensor_scale), outer.parse::<f64>().unwrap(), "{case}");
            assert_eq!(crc32(&quantized.scales), scales, "scales: {case}");
            assert_eq!(crc32(&quantized.codes), codes, "codes: {case}");
            for (to, expected) in [Format::FLOAT32, Format::BFLOAT16].into_iter().zip(&restored) {
                let mut output = vec![0; to.bytes_for(len) as usize];
                let room = ValuesMut::new(to, &mut output, len).unwrap();
                run(Job::dequantize(&quantized, room).unwrap()).unwrap();
                assert_eq!(crc32(&output), *expected, "back to {to}: {case}");
            }
        }
    }
}

#[test]
fn the_four_mx_rules_equal_torchao() {
    assert_equals("torchao", 40);
}

#[test]
fn fp8_integer_and_nvfp4_schemes_equal_pytorch() {
    assert_equals("pytorch", 60);
}
