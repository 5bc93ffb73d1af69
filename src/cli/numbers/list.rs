//! `formats` alone: every named format and every scheme preset.

use std::io::{self, Write};

use narrowcast::{Block, FloatFormat, Format, Scale, Scheme};

use super::text::{blank_line, limit};
use crate::cli::table;

pub fn print() -> io::Result<()> {
    let header = [
        "float",
        ">bits",
        "layout",
        ">bias",
        ">largest",
        ">least normal",
        ">least above 0",
        ">epsilon",
        "also holds",
    ];
    let floats = Format::ALL.iter().filter_map(|format| {
        let float = format.as_float()?;
        let layout = format!("e{}m{}", float.exponent_bits(), float.mantissa_bits());
        let mut row =
            vec![format.to_string(), format.bits().to_string(), layout, float.bias().to_string()];
        row.extend(
            [float.largest(), float.smallest_normal(), float.smallest_positive(), float.epsilon()]
                .map(limit),
        );
        row.push(specials(float));
        Some(row)
    });
    table::print(&header, floats)?;
    blank_line()?;

    let others = Format::ALL.iter().filter(|format| format.as_float().is_none());
    let others =
        others.map(|&format| vec![format.to_string(), format.bits().to_string(), holds(format)]);
    table::print(&["other", ">bits", "holds"], others)?;
    blank_line()?;

    let schemes = Scheme::PRESETS.iter().map(|&(name, scheme)| {
        let element = scheme.element.to_string();
        vec![name.to_owned(), element, block(scheme.block), scale(scheme), bits_per_value(scheme)]
    });
    table::print(&["scheme", "element", "one scale per", "scale", "bits per value"], schemes)?;
    writeln!(
        io::stdout(),
        "\nWrite your own as custom:e6m5 or e5m2/1x64/f32. `narrowcast formats NAME` describes one."
    )
}

fn specials(float: FloatFormat) -> String {
    let held = [
        (float.has_infinity(), "inf"),
        (float.has_nan(), "NaN"),
        (float.has_negative_zero(), "-0"),
    ];
    held.iter().filter(|(has, _)| *has).map(|(_, name)| *name).collect::<Vec<_>>().join(" ")
}

/// The values of a format that is not a float.
pub fn holds(format: Format) -> String {
    match format.as_integer() {
        Some(integer) => format!("{} to {}", integer.min(), integer.max()),
        None if format.is_complex() => format!("a real and an imaginary {}", format.part()),
        None => "0 or 1".to_owned(),
    }
}

pub fn block(block: Block) -> String {
    match block {
        Block::TENSOR => "tensor".to_owned(),
        Block::ROW => "row".to_owned(),
        _ => format!("{block} block"),
    }
}

pub fn scale(scheme: Scheme) -> String {
    match (scheme.scale, scheme.mx_rule()) {
        (_, Some(rule)) => format!("e8m0, by the {} rule", Scale::E8m0(Some(rule))),
        (Scale::Nvfp4, _) => "e4m3fn, under one float32".to_owned(),
        (Scale::PowerOfTwo, _) => "float32, a power of two".to_owned(),
        (Scale::Bfloat16WithZeroPoint, _) => "bfloat16, with a zero point".to_owned(),
        (Scale::Float16WithZeroPoint, _) => "float16, with a zero point".to_owned(),
        (scale, _) => scale.format().to_string(),
    }
}

/// With the scales' share, which is next to nothing for a block that spans an axis.
pub fn bits_per_value(scheme: Scheme) -> String {
    let block = scheme.block.rows as f64 * scheme.block.columns as f64;
    let bits = f64::from(scheme.element.bits()) + f64::from(scheme.scale.format().bits()) / block;
    ((bits * 1000.0).round() / 1000.0).to_string()
}
