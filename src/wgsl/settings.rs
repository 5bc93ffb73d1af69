//! A kernel's text: the value of each `$NAME` that its files ask for.

use super::kernel::{Access, Arrangement, Kernel, Scaled, ScalingKind, Stage, Work};
use super::library::{cast_value, format_value, named_formats, scheme_value, words};
use super::template::expand;
use crate::spec::{Cast, FloatFormat, Format, Orientation, Rounding};

impl Kernel {
    /// The WGSL, which compiles as it is.
    pub fn source(&self) -> String {
        let setting = |name: &str| {
            let of_work = || match self.work {
                Work::Cast { cast, round_trip } => self.cast_setting(name, cast, round_trip),
                Work::Scaled(scaled) => self.scaled_setting(name, scaled),
            };
            let number = || self.number(name).map(|number| format!("{number}u"));
            let found = self.flag(name).map(|flag| flag.to_string()).or_else(number);
            found
                .or_else(|| self.text(name))
                .or_else(of_work)
                .unwrap_or_else(|| panic!("no setting is named {name}"))
        };
        expand(self.stage.file(), &setting)
    }

    fn members(&self) -> u32 {
        self.team().map_or(1, |team| team.members)
    }

    fn flag(&self, name: &str) -> Option<bool> {
        Some(match name {
            "COUNTS" => self.counts,
            "RECORDS_AMAX" => self.records_amax,
            "TALLIES" => self.tallies(),
            "CODES_ARE_INPUT" => matches!(self.work, Work::Scaled(scaled) if scaled.dequantizes),
            "SEARCHES" => self.is_scaled_and(Scaled::searches),
            "FINDS_ZERO_POINTS" => self.is_scaled_and(Scaled::finds_zero_points),
            "IS_FUSED" => self.team().is_some(),
            "TRANSPOSES" => self.orientation != Orientation::Straight,
            "TILES_SCALES" => self.tiles_scales,
            "READS_ROWS" => self.reads_rows,
            "IN_PLACE" => self.in_place,
            "RAGGED" => self.ragged,
            "IS_STOCHASTIC" => self.work.is_stochastic(),
            "PAIRS_RANDOM_BITS" => self.pairs_random_bits,
            "LOADS_WHOLE_ITEMS" => self.input_access().is_whole,
            "SHARES_WORDS" => !self.output_access().is_whole,
            "REREADS" => self.team().is_some_and(|team| team.rereads),
            "REDUCES" => {
                self.tallies()
                    || self.members() > 1
                    || self.uses_partials()
                    || self.stage == Stage::Maxima
            }
            "READS_SCALES" => self.reads_scales(),
            "WRITES_SCALES" => self.writes_scales(),
            "GATHERS_SCALES" => {
                self.writes_scales()
                    && self.team().is_some()
                    && self.arrangement != Arrangement::Strided
                    && self.scale_bits() < 32
            }
            "READS_BLOCK_MAXIMA" => self.reads_block_maxima,
            "RAISES_MAXIMA" => self.stage == Stage::Maxima,
            "WRITES_SCRATCH" => self.writes_scratch(),
            "READS_TENSOR_SCALE" => self.reads_tensor_scale(),
            "FINDS_TENSOR_SCALE" => self.finds_tensor_scale(),
            "WRITES_TENSOR_SCALE" => self.writes_tensor_scale(),
            _ => return None,
        })
    }

    fn number(&self, name: &str) -> Option<u32> {
        let (input, output) = (self.input_access(), self.output_access());
        let teams = self.workgroup / self.members();
        Some(match name {
            "WORKGROUP" => self.workgroup,
            "STRIP" => self.strip(),
            "UNIT" => self.unit,
            "HELD_UNITS" => self.held_units,
            "TEAM" => self.members(),
            "TEAMS" => teams,
            "TEAM_SLOTS" if self.members() == 1 => 0,
            "TEAM_SLOTS" if self.is_scaled_and(Scaled::finds_zero_points) => 2 * teams,
            "TEAM_SLOTS" => teams,
            "INPUT_BITS" => self.input.storage_bits(),
            "INPUT_WORDS" => input.unit_words,
            "INPUT_ITEMS" => input.unit_words / input.item_words,
            "INPUT_ALIGNMENT" => input.alignment,
            "OUTPUT_BITS" => self.output.storage_bits(),
            "OUTPUT_WORDS" => output.unit_words,
            "OUTPUT_ITEMS" => output.unit_words / output.item_words,
            "OUTPUT_ALIGNMENT" => output.alignment,
            "SCALE_BITS" => self.scale_bits(),
            "SCALES_PER_WORD" => 32 / self.scale_bits(),
            _ => return None,
        })
    }

    fn text(&self, name: &str) -> Option<String> {
        let item = |access: Access| match access.item_words {
            1 => "u32".to_owned(),
            words => format!("vec{words}<u32>"),
        };
        Some(match name {
            "INPUT" => format_value(self.input),
            "INPUT_ITEM" => item(self.input_access()),
            "OUTPUT_ITEM" => item(self.output_access()),
            "READ_ACCESS" => if self.shared_buffer { "read_write" } else { "read" }.to_owned(),
            "ORIENTATION" => format!("{:?}", self.orientation),
            "AMAX_SOURCE" => format!("{:?}", self.amax_source),
            "ARRANGEMENT" => match self.arrangement {
                Arrangement::Linear => "LINEAR",
                Arrangement::Runs => "RUNS",
                Arrangement::Grid => "GRID",
                Arrangement::Strided => "STRIDED",
            }
            .to_owned(),
            "NAMED_FORMATS" => named_formats([
                Format::FLOAT32,
                Format::BFLOAT16,
                Format::FLOAT16,
                Format::FLOAT8_E4M3FN,
                Format::FLOAT8_E8M0FNU,
            ]),
            _ => return None,
        })
    }

    fn cast_setting(&self, name: &str, cast: Cast, round_trip: bool) -> Option<String> {
        let there = Leg { source: self.input, cast };
        let back = if round_trip {
            Leg { source: cast.format, cast: cast.back_to(self.input) }
        } else {
            there
        };
        // A workgroup has room for one table, and a tail is too short to pay for it.
        let legs = [("compute_there", there), ("compute_back", back)];
        let tabulated = legs.into_iter().find(|(_, leg)| leg.fits_table() && !self.is_tail);
        Some(match name {
            "THERE" => there.value(),
            "BACK" => back.value(),
            "THERE_METHOD" => there.method().to_owned(),
            "BACK_METHOD" => back.method().to_owned(),
            "ROUND_TRIP" => round_trip.to_string(),
            "NEEDS_WIDE" => [there, back].iter().any(|leg| leg.method() == WIDE_METHOD).to_string(),
            "HAS_TABLE" => tabulated.is_some().to_string(),
            "TABULATED" => tabulated.map_or("", |(function, _)| function).to_owned(),
            "TABLE_SIZE" => format!("{}u", 1 << tabulated?.1.source.bits()),
            _ => return None,
        })
    }

    fn scaled_setting(&self, name: &str, scaled: Scaled) -> Option<String> {
        let values = if scaled.quantizes { self.input } else { self.output };
        Some(match name {
            "SCHEME" => scheme_value(scaled.element, scaled.recipe, scaled.rounding),
            "VALUES" => format_value(values),
            "QUANTIZES" => scaled.quantizes.to_string(),
            "DEQUANTIZES" => scaled.dequantizes.to_string(),
            "MEASURED" => (scaled.scaling == ScalingKind::Dynamic).to_string(),
            "NEEDS_WIDE" => values.as_narrow().is_none().to_string(),
            _ => return None,
        })
    }
}

const WIDE_METHOD: &str = "in_two_words";

/// One cast of `shaders/kernels/convert.wgsl`.
#[derive(Clone, Copy)]
struct Leg {
    source: Format,
    cast: Cast,
}

impl Leg {
    fn value(self) -> String {
        let keeps_payload = self.source.as_float().filter(|_| self.cast.keeps_payload(self.source));
        let mask = words(keeps_payload.map_or(0, FloatFormat::all_ones));
        format!("Leg({}, {}, {mask})", format_value(self.source), cast_value(self.cast))
    }

    /// The cheapest of the shader's functions that is exact for this cast.
    fn method(self) -> &'static str {
        let to = self.cast.format.part();
        match (self.source.as_narrow(), to.as_narrow()) {
            (Some(from), Some(to)) if stays_short(from, to, self.cast.rounding) => "by_adding",
            (Some(_), Some(_)) => "by_shifting",
            (Some(_), None) if to.as_integer().is_some() && to.bits() <= 32 => "to_integer",
            _ => WIDE_METHOD,
        }
    }

    fn fits_table(self) -> bool {
        self.source.bits() <= 8
            && self.cast.format.part().bits() <= 32
            && self.cast.rounding != Rounding::Stochastic
    }
}

/// Whether `nc_convert_short` is exact for this cast, and cheaper than a fixed shift.
fn stays_short(from: FloatFormat, to: FloatFormat, rounding: Rounding) -> bool {
    use Rounding::{NearestAway, NearestEven, TowardZero};
    let in_float_range = to.is_signed() && to.least_exponent() >= -120 && to.emax() <= 124;
    let is_short = from.mantissa_bits() + to.mantissa_bits() <= 21;
    in_float_range && is_short && matches!(rounding, NearestEven | NearestAway | TowardZero)
}
