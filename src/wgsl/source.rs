//! A kernel's text: its constants and bindings, files from `shaders/kernels`, and the library.

use std::fmt::Display;

use super::constants::{self, cast_value, format_value, scheme_value};
use super::kernel::{Arrangement, Kernel, Origin, Role, Scaled, Stage, Work};
use super::unrolled;
use crate::spec::{Cast, FloatFormat, Format, Rounding};

macro_rules! file {
    ($name:literal) => {
        include_str!(concat!("../../shaders/kernels/", $name, ".wgsl"))
    };
}

/// Text under construction. WGSL lets a name be used before it is declared.
struct Source<'a> {
    kernel: &'a Kernel,
    constants: String,
    parts: Vec<String>,
    needs_wide: bool,
}

impl Kernel {
    /// The WGSL, which compiles as it is.
    pub fn source(&self) -> String {
        let mut source =
            Source { kernel: self, constants: String::new(), parts: Vec::new(), needs_wide: false };
        source.constant("WORKGROUP", format_args!("{}u", self.workgroup));
        source.constant("UNIT", format_args!("{}u", self.unit));
        source.constant("COUNTS", self.counts);
        source.constant("RECORDS_AMAX", self.records_amax);
        source.bindings();
        source.add(file!("parameters"));
        match self.work {
            Work::Cast { cast, round_trip } => source.convert(cast, round_trip),
            Work::Scaled(scaled) => source.scaled(scaled),
        }
        source.add(constants::CASTS);
        if self.scaled().is_some() {
            source.add(constants::SCHEMES);
        }
        if source.needs_wide {
            source.add(constants::WIDE);
        }
        let used = [Format::FLOAT32, Format::FLOAT8_E4M3FN, Format::FLOAT8_E8M0FNU];
        source.add(constants::named_formats(used));
        format!("{}\n{}", source.constants, source.parts.join("\n"))
    }
}

impl Source<'_> {
    fn add(&mut self, text: impl Into<String>) {
        self.parts.push(text.into());
    }

    fn constant(&mut self, name: &str, value: impl Display) {
        self.constants += &format!("const {name} = {value};\n");
    }

    fn function(&mut self, signature: &str, value: impl Display) {
        self.add(format!("fn {signature} {{\n    return {value};\n}}\n"));
    }

    fn bindings(&mut self) {
        let kernel = self.kernel;
        let mut text = "@group(0) @binding(0) var<uniform> parameters: Parameters;\n".to_owned();
        for (role, writable) in kernel.storage() {
            let items =
                |format| format!("array<{}>", unrolled::item_type(kernel.item_words(format)));
            let (name, contents) = match role {
                Role::Input => ("input", items(kernel.input)),
                Role::Output => ("output", items(kernel.output)),
                Role::Scales => ("scales", "array<u32>".to_owned()),
                Role::Scratch if kernel.stage == Stage::Maxima => {
                    ("maxima", "array<atomic<u32>>".to_owned())
                }
                Role::Scratch => ("maxima", "array<u32>".to_owned()),
                Role::State => ("state", "State".to_owned()),
            };
            let (number, access) = (role as u32, if writable { "read_write" } else { "read" });
            text += &format!(
                "@group(0) @binding({number}) var<storage, {access}> {name}: {contents};\n"
            );
        }
        self.add(text);
    }

    /// What a kernel needs to read units and, if it does, to write them.
    fn units(&mut self) {
        let kernel = self.kernel;
        self.constant("RAGGED", kernel.ragged);
        self.constant("INPUT_BITS", format_args!("{}u", kernel.input.storage_bits()));
        self.constant("OUTPUT_BITS", format_args!("{}u", kernel.output.storage_bits()));
        self.add(file!("unit"));
        self.add(unrolled::loads(kernel));
        if kernel.writes_output() {
            self.add(unrolled::map(kernel));
            self.add(unrolled::stores(kernel));
            self.add(match kernel.tallies() {
                true => file!("tally"),
                false => "fn begin_tally(lane: u32) {}\nfn end_tally(lane: u32, counts: vec4<u32>, amax: u32) {}\n",
            });
        }
    }

    fn convert(&mut self, cast: Cast, round_trip: bool) {
        let from = self.kernel.input;
        self.constant("ROUND_TRIP", round_trip);
        // Where code 0 comes back as code 0, a failure on the way there needs no more care.
        let has_zero = cast.format.as_float().is_none_or(FloatFormat::is_signed);
        self.constant("FAILURE_SHOWS", cast.can_fail(from) && !has_zero);
        self.add(file!("convert"));
        let mut has_table = self.leg("there", from, cast, true);
        if round_trip {
            has_table |= self.leg("back", cast.format, cast.back_to(from), !has_table);
        } else {
            self.function(&leg_signature("cast_back"), "NcWideResult(code, 0u)");
        }
        self.add(if has_table { file!("table") } else { "fn fill_table(lane: u32) {}\n" });
        self.units();
    }

    /// Defines the function for one cast, by the cheapest method. Says whether that is the table.
    fn leg(&mut self, name: &str, from: Format, cast: Cast, table_is_free: bool) -> bool {
        let (source, how) = (format!("{}_SOURCE", name.to_uppercase()), name.to_uppercase());
        self.constant(&source, format_value(from));
        self.constant(&how, cast_value(cast));
        let mut call = match from.as_narrow().zip(cast.format.part().as_narrow()) {
            Some((from, to)) if stays_short(from, to, cast.rounding) => {
                format!("widen(nc_convert_short(code.x, {source}, {how}))")
            }
            Some(_) => format!("widen(nc_convert_narrow(code.x, {source}, {how}, random))"),
            None => {
                self.needs_wide = true;
                format!("nc_convert_any(code, {source}, {how}, random)")
            }
        };
        if let Some(float) = from.as_float().filter(|_| cast.keeps_payload(from)) {
            let (mask, shift) =
                (constants::words(float.all_ones()), cast.format.part().bits() - from.bits());
            call = format!("nc_keep_payload({call}, (code & {mask}) << vec2({shift}u), {how})");
        }
        let fits_table = from.bits() <= 8 && cast.format.part().bits() <= 32;
        let uses_table = table_is_free && fits_table && cast.rounding != Rounding::Stochastic;
        if uses_table {
            self.constant("TABLE_SIZE", format_args!("{}u", 1 << from.bits()));
            self.function(&leg_signature("table_entry"), call);
            call = "look_up(code)".to_owned();
        }
        self.function(&leg_signature(&format!("cast_{name}")), call);
        uses_table
    }

    fn scaled(&mut self, scaled: Scaled) {
        let kernel = self.kernel;
        let values = if scaled.quantizes { kernel.input } else { kernel.output };
        self.constant("SCHEME", scheme_value(scaled.scheme()));
        self.constant("VALUES", format_value(values));
        self.constant("SUPPLIED", scaled.origin == Origin::Stored);
        match kernel.stage {
            Stage::Clear => self.add(file!("clear")),
            Stage::Epilogue => self.add(file!("epilogue")),
            Stage::Prologue => {
                self.add(file!("prologue"));
                let amax = match scaled.origin {
                    Origin::Measured if scaled.is_nvfp4() => "maxima[0]",
                    Origin::Delayed => "atomicLoad(&state.amax)",
                    _ => "parameters.amax",
                };
                self.function("tensor_amax() -> u32", amax);
            }
            Stage::Scales => {
                self.add(file!("scales"));
                self.scale_of(scaled);
            }
            Stage::Maxima => {
                self.add(file!("maxima"));
                self.blocks();
            }
            Stage::Fused { team, turns } => {
                self.constant("TEAM", format_args!("{team}u"));
                self.constant("TURNS", format_args!("{turns}u"));
                self.add(file!("fused"));
                self.add(match scaled.scale.format().bits() {
                    _ if !scaled.writes_scales() => {
                        "fn store_scale(first_block: u32, lane: u32, scale: u32) {}\n"
                    }
                    8 => file!("store_scale_bytes"),
                    _ => file!("store_scale_words"),
                });
                self.tensor_scale(scaled);
                self.elements(scaled, values);
            }
            Stage::Apply | Stage::Convert => {
                self.add(file!("apply"));
                self.scale_of(scaled);
                self.elements(scaled, values);
            }
        }
    }

    fn tensor_scale(&mut self, scaled: Scaled) {
        let value = if scaled.is_nvfp4() { "state.tensor_scale" } else { "NC_F32_ONE" };
        self.function("tensor_scale() -> u32", value);
    }

    /// Defines where a block's scale comes from.
    fn scale_of(&mut self, scaled: Scaled) {
        let from_amax = |amax: &str| format!("nc_block_scale({amax}, SCHEME, tensor_scale())");
        let scale = match (scaled.origin, scaled.scale.format().bits()) {
            (Origin::Stored, 8) => "nc_shr(scales[block / 4u], 8u * block) & 0xFFu".to_owned(),
            (Origin::Stored, _) => "scales[block]".to_owned(),
            _ if scaled.measures_blocks() => from_amax("maxima[block]"),
            (Origin::Delayed, _) => from_amax("state.given_amax"),
            _ => from_amax("nc_given_amax(parameters.amax)"),
        };
        self.function("scale_of(block: u32) -> u32", scale);
        self.tensor_scale(scaled);
    }

    /// What a kernel needs to read units, find their blocks and measure them.
    fn blocks(&mut self) {
        let kernel = self.kernel;
        let arrangement = match kernel.arrangement {
            Arrangement::OneBlock => "ONE_BLOCK",
            Arrangement::Runs => "RUNS",
            Arrangement::Grid => "GRID",
        };
        self.constant("ARRANGEMENT", arrangement);
        self.constant("STRADDLES", kernel.straddles);
        self.add(file!("locate"));
        self.add(unrolled::amax(kernel));
        self.units();
    }

    /// What a kernel needs to quantize or dequantize units.
    fn elements(&mut self, scaled: Scaled, values: Format) {
        self.needs_wide = values.as_narrow().is_none();
        self.constant("QUANTIZES", scaled.quantizes);
        self.constant("DEQUANTIZES", scaled.dequantizes);
        self.constant("MEASURED", scaled.measures_blocks());
        self.constant("WIDE_OUTPUT", self.needs_wide);
        self.add(file!("scaled"));
        let mut exact = "widen(nc_dequantize_narrow(code, divisor, SCHEME, VALUES))";
        if self.needs_wide {
            self.add(constants::WIDE_SCHEMES);
            exact = "nc_dequantize_any(code, divisor, SCHEME, VALUES)";
        }
        self.function("dequantize_exactly(code: u32, divisor: u32) -> NcWideResult", exact);
        self.add(unrolled::replace(self.kernel));
        self.blocks();
    }
}

fn leg_signature(name: &str) -> String {
    format!("{name}(code: vec2<u32>, random: u32) -> NcWideResult")
}

/// Whether `nc_convert_short` is exact for this cast, and cheaper than a fixed shift.
fn stays_short(from: FloatFormat, to: FloatFormat, rounding: Rounding) -> bool {
    use Rounding::{NearestAway, NearestEven, TowardZero};
    let in_float_range = to.is_signed() && to.least_exponent() >= -120 && to.emax() <= 124;
    let is_short = from.mantissa_bits() + to.mantissa_bits() <= 21;
    in_float_range && is_short && matches!(rounding, NearestEven | NearestAway | TowardZero)
}
