//! The text of an operation and of its parts. Each prints whole, and parses back to an equal value.

use std::{fmt, str::FromStr};

use super::cast::Cast;
use super::error::{Error, Result};
use super::layout::{Layout, Orientation, ScaleLayout, View};
use super::names::{look_up, named_enum};
use super::operation::{Operation, Verb};
use super::scheme::{Scaling, Scheme};
use super::shape::Shape;
use super::words::{self, Settings, Worded, Writer, malformed};

macro_rules! text_from_words {
    ($($type:ty),*) => {$(
        impl fmt::Display for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                words::print(self, f)
            }
        }

        impl FromStr for $type {
            type Err = Error;

            fn from_str(text: &str) -> Result<Self> {
                words::parse(text)
            }
        }
    )*};
}

text_from_words!(Cast, Scheme, Verb, Layout, Operation);

// Each `write` names every field, so that one which is added and not printed does not compile.

impl Worded for Cast {
    fn write(&self, text: &mut Writer) {
        let Self { format, rounding, overflow, seed, first_index } = *self;
        text.word(format);
        text.changed("rounding", rounding, Default::default());
        overflow.into_iter().for_each(|overflow| text.setting("overflow", overflow));
        text.changed("seed", seed, 0);
        text.changed("first_index", first_index, 0);
    }

    fn read(name: &str, settings: &mut Settings<'_>) -> Result<Self> {
        let mut cast = Self::to(name.parse()?);
        settings.update("rounding", &mut cast.rounding)?;
        cast.overflow = settings.optional("overflow")?;
        settings.update("seed", &mut cast.seed)?;
        settings.update("first_index", &mut cast.first_index)?;
        Ok(cast)
    }
}

impl Worded for Scheme {
    fn write(&self, text: &mut Writer) {
        let Self { element: _, block: _, scale: _, scaling, search, rounding, seed, first_index } =
            *self;
        text.word(self.name());
        text.changed("scaling", scaling, Default::default());
        text.changed("search", search, false);
        text.changed("rounding", rounding, Default::default());
        text.changed("seed", seed, 0);
        text.changed("first_index", first_index, 0);
    }

    fn read(name: &str, settings: &mut Settings<'_>) -> Result<Self> {
        let mut scheme = Self::from_name(name)?;
        settings.update("scaling", &mut scheme.scaling)?;
        settings.update("search", &mut scheme.search)?;
        settings.update("rounding", &mut scheme.rounding)?;
        settings.update("seed", &mut scheme.seed)?;
        settings.update("first_index", &mut scheme.first_index)?;
        Ok(scheme)
    }
}

impl Worded for Verb {
    fn write(&self, text: &mut Writer) {
        text.word(match self {
            Self::Convert(_) => "convert",
            Self::RoundTrip(_) => "round_trip",
            Self::Quantize(_) => "quantize",
            Self::Dequantize(_) => "dequantize",
            Self::FakeQuantize(_) => "fake_quantize",
        });
        match self {
            Self::Convert(cast) | Self::RoundTrip(cast) => cast.write(text),
            Self::Quantize(s) | Self::Dequantize(s) | Self::FakeQuantize(s) => s.write(text),
        }
    }

    fn read(name: &str, settings: &mut Settings<'_>) -> Result<Self> {
        type Read = fn(&str, &mut Settings<'_>) -> Result<Verb>;
        const VERBS: &[(&str, Read)] = &[
            ("convert", |name, settings| Cast::read(name, settings).map(Verb::Convert)),
            ("round_trip", |name, settings| Cast::read(name, settings).map(Verb::RoundTrip)),
            ("quantize", |name, settings| Scheme::read(name, settings).map(Verb::Quantize)),
            ("dequantize", |name, settings| Scheme::read(name, settings).map(Verb::Dequantize)),
            ("fake_quantize", |name, settings| {
                Scheme::read(name, settings).map(Verb::FakeQuantize)
            }),
        ];
        let form = "a verb and then a format or scheme, as in quantize nvfp4";
        let (verb, target) = name.split_once(' ').ok_or_else(|| malformed(name, "a verb", form))?;
        look_up("verb", verb, VERBS)?(target, settings)
    }
}

impl Worded for Layout {
    fn write(&self, text: &mut Writer) {
        let Self { input, output, scales, orientation } = *self;
        text.changed("input", input, Self::PLAIN.input);
        text.changed("output", output, Self::PLAIN.output);
        text.changed("scales", scales, Self::PLAIN.scales);
        text.changed("orientation", orientation, Self::PLAIN.orientation);
    }

    fn read(name: &str, settings: &mut Settings<'_>) -> Result<Self> {
        if !name.is_empty() {
            return Err(malformed(name, "a layout", "settings alone, as in scales=tiled"));
        }
        let mut layout = Self::PLAIN;
        settings.update("input", &mut layout.input)?;
        settings.update("output", &mut layout.output)?;
        settings.update("scales", &mut layout.scales)?;
        settings.update("orientation", &mut layout.orientation)?;
        Ok(layout)
    }
}

/// The setting that holds the format which the verb does not name.
const fn values_key(verb: Verb) -> &'static str {
    if matches!(verb, Verb::Dequantize(_)) { "to" } else { "from" }
}

impl Worded for Operation {
    fn write(&self, text: &mut Writer) {
        let Shape { rows, columns } = self.input_shape();
        self.verb.write(text);
        text.setting(values_key(self.verb), self.values);
        text.setting("shape", format_args!("{rows}x{columns}"));
        self.layout.write(text);
    }

    fn read(name: &str, settings: &mut Settings<'_>) -> Result<Self> {
        let verb = Verb::read(name, settings)?;
        let (values, shape) = (settings.required(values_key(verb))?, settings.required("shape")?);
        let Layout { input, output, scales, orientation } = Layout::read("", settings)?;
        let dense = Self::new(verb, values, shape).orientation(orientation);
        Ok(dense.input_view(input).output_view(output).scale_layout(scales))
    }
}

const SCALINGS: &[(&str, Scaling)] = &[
    ("dynamic", Scaling::Dynamic),
    ("delayed", Scaling::Delayed),
    ("supplied", Scaling::Supplied),
];

impl fmt::Display for Scaling {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            // Only its bits tell one NaN from another.
            Self::Amax(amax) if amax.is_nan() => f.pad(&format!("amax:{:#X}", amax.to_bits())),
            Self::Amax(amax) => f.pad(&format!("amax:{amax:?}")),
            _ => f.pad(SCALINGS.iter().find(|(_, it)| it == self).map_or("", |(name, _)| name)),
        }
    }
}

impl FromStr for Scaling {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let scaling = match text.trim().strip_prefix("amax:") {
            Some(number) => match number.strip_prefix("0x") {
                Some(bits) => u32::from_str_radix(bits, 16).ok().map(f32::from_bits),
                None => number.parse().ok(),
            }
            .map(Self::Amax),
            None => look_up("scaling", text, SCALINGS).ok(),
        };
        let form = "dynamic, delayed, supplied or amax:NUMBER";
        scaling.ok_or_else(|| malformed(text, "a scaling", form))
    }
}

impl FromStr for Shape {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let listed = text.trim().strip_prefix('[').and_then(|rest| rest.strip_suffix(']'));
        let axes = listed.map_or_else(|| text.split_once(['x', '×']), |list| list.split_once(','));
        let number = |axis: &str| axis.trim().parse().ok();
        axes.and_then(|(rows, columns)| Some(Self::new(number(rows)?, number(columns)?)))
            .ok_or_else(|| malformed(text, "a shape", "ROWSxCOLUMNS or [ROWS, COLUMNS]"))
    }
}

impl fmt::Display for View {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { offset, row_stride } = self;
        f.pad(&row_stride.map_or_else(|| offset.to_string(), |stride| format!("{offset}:{stride}")))
    }
}

impl FromStr for View {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let numbers: Vec<_> = text.splitn(3, ':').map(|number| number.trim().parse()).collect();
        match numbers[..] {
            [Ok(offset)] => Ok(Self::at(offset)),
            [Ok(offset), Ok(stride)] => Ok(Self::at(offset).row_stride(stride)),
            _ => Err(malformed(text, "a view", "OFFSET or OFFSET:ROW_STRIDE")),
        }
    }
}

impl fmt::Display for ScaleLayout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Rows(view) => view.fmt(f),
            Self::Tiled => f.pad("tiled"),
        }
    }
}

impl FromStr for ScaleLayout {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        look_up("scale layout", text, &[("tiled", Self::Tiled)])
            .or_else(|_| text.parse().map(Self::Rows))
            .map_err(|_| malformed(text, "a scale layout", "tiled, OFFSET or OFFSET:ROW_STRIDE"))
    }
}

named_enum!(
    Orientation,
    "orientation",
    Straight = "straight",
    Transposed = "transposed",
    Both = "both",
);
