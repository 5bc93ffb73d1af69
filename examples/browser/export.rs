//! Writes the page, with plans to try and answers to check.

use std::{error::Error, fs, path::Path};

use narrowcast::selftest::Case;
use narrowcast::wgsl::{Options, Plan};
use narrowcast::{Cast, Format, Operation, Quantized, Rounding, Scheme, Shape, Target, Values};
use serde_json::{Value, json};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// What a person types is padded with zeros to this shape.
const TYPED: Shape = Shape::new(1, 256);

fn plan(operation: Operation) -> Result<Value> {
    Ok(Plan::new(operation, Options::default())?.to_json())
}

/// A plan, with an input on rounding boundaries and the CPU's answer to it.
fn check(target: Target, from: Format, shape: Shape) -> Result<Value> {
    let operation = target.encode(from, shape);
    let case = Case::new(operation, 1)?;
    let values = Values::new(from, case.input(), shape.elements())?;
    let (output, scales) = match target {
        Target::Cast(cast) => (narrowcast::convert_to_vec::<u8>(cast, values)?.0, Vec::new()),
        Target::Scheme(scheme) => {
            let mut quantized = Quantized::new(scheme, shape)?;
            narrowcast::quantize(values, &mut quantized)?;
            (quantized.codes, quantized.scales)
        }
    };
    let name = operation.to_string();
    Ok(
        json!({ "name": name, "plan": plan(operation)?, "input": case.input(), "output": output, "scales": scales }),
    )
}

pub fn write_page(folder: &Path) -> Result<()> {
    let (mut checks, mut targets) = (Vec::new(), Vec::new());
    let names = [
        "bf16",
        "fp16",
        "e4m3fn",
        "e5m2",
        "fp8-tensor",
        "fp8-block",
        "int4-group",
        "mxfp6",
        "mxfp4",
        "nvfp4",
    ];
    for name in names {
        let target: Target = name.parse()?;
        let encode = target.encode(Format::FLOAT32, TYPED);
        let (bits, decode) =
            (encode.output_format().storage_bits(), target.decode(Format::FLOAT32, TYPED));
        targets.push(json!({ "name": target.to_string(), "bits": bits, "encode": plan(encode)?, "decode": plan(decode)? }));
        let from =
            if matches!(target, Target::Scheme(_)) { Format::BFLOAT16 } else { Format::FLOAT32 };
        checks.push(check(target, from, Shape::new(33, 256))?);
    }
    let stochastic = Cast::to(Format::FLOAT8_E4M3FNUZ).rounding(Rounding::Stochastic).seed(1);
    for (target, from) in [
        (Target::Cast(stochastic), Format::FLOAT16),
        (Target::Cast(Cast::to(Format::BFLOAT16)), Format::FLOAT64),
        (Target::Cast(Cast::to(Format::FLOAT16)), Format::FLOAT6_E3M2FN),
        (Target::Scheme(Scheme::MXFP8), Format::FLOAT32),
    ] {
        checks.push(check(target, from, Shape::new(7, 333))?);
    }

    fs::create_dir_all(folder)?;
    // A script, and not JSON, so that the page also works when opened from a disk.
    let exported = json!({ "checks": checks, "targets": targets, "length": TYPED.columns });
    fs::write(folder.join("exported.js"), format!("const exported = {exported};\n"))?;
    fs::write(folder.join("index.html"), include_str!("index.html"))?;
    fs::write(folder.join("run_plan.js"), include_str!("run_plan.js"))?;
    Ok(fs::write(folder.join("page.js"), include_str!("page.js"))?)
}
