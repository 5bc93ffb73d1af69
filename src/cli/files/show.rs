//! Numbers, names and JSON, as the commands about files print them.

use std::io::{self, Write};

use narrowcast::Losses;
use narrowcast::files::{Difference, Tensor, printable};
use serde_json::{Value, json};

pub fn name(tensor: &Tensor) -> String {
    printable(tensor.name()).into_owned()
}

pub fn shape(tensor: &Tensor) -> String {
    format!("{:?}", tensor.axes())
}

pub fn count(count: u64) -> String {
    crate::cli::numbers::grouped(count.into())
}

pub fn counted(number: usize, noun: &str) -> String {
    format!("{} {noun}{}", count(number as u64), if number == 1 { "" } else { "s" })
}

pub fn bytes(bytes: u64) -> String {
    indicatif::HumanBytes(bytes).to_string()
}

/// A number to four significant digits.
pub fn number(value: f64) -> String {
    match value.abs() {
        0.0 => "0".to_owned(),
        size @ 1e-3..1e6 => format!("{value:.*}", (3.0 - size.log10().floor()).max(0.0) as usize),
        _ => format!("{value:.3e}"),
    }
}

pub fn percent(fraction: f64) -> String {
    format!("{}%", number(100.0 * fraction))
}

pub fn losses(losses: Losses) -> Value {
    json!({ "overflowed": losses.overflowed, "became_zero": losses.became_zero, "nan": losses.nan })
}

pub fn difference(difference: &Difference) -> Value {
    json!({
        "differing": difference.differing,
        "non_finite": difference.non_finite,
        "max_error": difference.largest,
        "rms_error": difference.rms(),
        "relative_rms_error": difference.relative_rms(),
    })
}

/// The fields of both objects.
pub fn merged(mut first: Value, second: Value) -> Value {
    if let (Some(first), Value::Object(second)) = (first.as_object_mut(), second) {
        first.extend(second);
    }
    first
}

/// Prints the object `fields` with a list `tensors`, one a line, and never holds the whole list.
pub fn json(
    out: &mut dyn Write,
    fields: &Value,
    tensors: impl Iterator<Item = Value>,
) -> io::Result<()> {
    let mut out = io::BufWriter::new(out);
    writeln!(out, "{{")?;
    for (key, value) in fields.as_object().into_iter().flatten() {
        writeln!(out, "  \"{key}\": {},", escaped(value))?;
    }
    write!(out, "  \"tensors\": [")?;
    for (at, tensor) in tensors.enumerate() {
        // The keys are sorted, but a reader looks for the name first.
        write!(
            out,
            "{}\n    {{\"name\":{}",
            if at == 0 { "" } else { "," },
            escaped(&tensor["name"])
        )?;
        for (key, value) in
            tensor.as_object().into_iter().flatten().filter(|(key, _)| *key != "name")
        {
            write!(out, ",\"{key}\":{}", escaped(value))?;
        }
        write!(out, "}}")?;
    }
    writeln!(out, "\n  ]\n}}")?;
    out.flush()
}

/// JSON in ASCII alone, as JSON itself lets some control characters through.
fn escaped(value: &Value) -> String {
    let mut text = String::new();
    for unit in value.to_string().encode_utf16() {
        match u8::try_from(unit) {
            Ok(plain @ ..0x7F) => text.push(plain.into()),
            _ => text += &format!("\\u{unit:04x}"),
        }
    }
    text
}
