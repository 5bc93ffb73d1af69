//! The layout that we write: compressed-tensors' arrays, and a record of them in the header.

use super::binder::Binder;
use super::layout::{MakerLayout, scale_format};
use super::words::{self, ZeroPoints, is_in_words};
use crate::files::array::{self, Array};
use crate::files::error::Result;
use crate::files::json::{Axes, Entries, ONLY_STRING_KEYS, Object};
use crate::files::safetensors;
use crate::files::tensor::ScaledCodes;
use crate::spec::{Block, Format, Scheme, Shape};

/// The key of our record in a header's metadata.
pub const KEY: &str = "narrowcast";
const VERSION: u64 = 1;

#[derive(serde::Deserialize, serde::Serialize)]
struct Record<Tensors> {
    version: u64,
    tensors: Tensors,
}

#[derive(serde::Deserialize, serde::Serialize)]
struct Recorded<Shape> {
    scheme: String,
    shape: Shape,
}

fn layout(scheme: Scheme) -> MakerLayout {
    let has_dtype = scheme.element.bits() == 8 && safetensors::dtype(scheme.element).is_some();
    let in_words = is_in_words(scheme);
    MakerLayout {
        flip: if in_words { words::flip(scheme.element) } else { 0 },
        has_zero_points: scheme.has_zero_points(),
        codes: if has_dtype && !in_words { "" } else { "_packed" },
        outer: scheme.has_tensor_scale().then_some(("_global_scale", true)),
        scale_format: Some(scale_format(scheme)),
        ..MakerLayout::plain("_scale", scheme.block)
    }
}

/// Whether the schemes store the same, whatever rule chose the scales.
pub fn stores_like(a: Scheme, b: Scheme) -> bool {
    let stored = |s: Scheme| (s.element, s.block, scale_format(s), s.has_zero_points());
    stored(a) == stored(b)
}

/// The arrays that hold a quantized tensor: codes and scales, and then NVFP4's global scale or, for
/// integers in words, the shape and any zero points.
pub fn arrays(name: &str, axes: &[u64], scheme: Scheme) -> Vec<Array> {
    let (layout, shape) = (layout(scheme), Shape::of(axes));
    let array = |suffix: &str, format, axes| Array::new([name, suffix].concat(), format, axes);
    let keeps_rows = stores_like(scheme, Scheme::MXFP4) || stores_like(scheme, Scheme::NVFP4);
    let rank = axes.len() as u64;
    let (format, axes) = match axes {
        _ if layout.codes.is_empty() => (scheme.element, axes.to_vec()),
        _ if is_in_words(scheme) => {
            let (columns, rows) = axes.split_last().unwrap_or((&1, &[]));
            (Format::INT32, [rows, &[columns.div_ceil(words::per_word(scheme.element))]].concat())
        }
        [rows @ .., last] if keeps_rows && last % 2 == 0 => {
            (Format::UINT8, [rows, &[last / 2]].concat())
        }
        _ => (Format::UINT8, vec![scheme.element.bytes_for(shape.elements())]),
    };
    // Loaders would convert the value of an F8_E8M0 to their uint8, and not take its bits.
    let scale_format = match scale_format(scheme) {
        Format::FLOAT8_E8M0FNU => Format::UINT8,
        other => other,
    };
    let Shape { rows, columns } = scheme.scales_shape(shape);
    let scale_axes =
        if scheme.block == Block::TENSOR { vec![rows * columns] } else { vec![rows, columns] };
    let mut arrays = Vec::with_capacity(2 + usize::from(layout.outer.is_some()));
    arrays.extend([
        array(layout.codes, format, axes),
        array(layout.scales, scale_format, scale_axes),
    ]);
    arrays.extend(layout.outer.map(|(suffix, _)| array(suffix, Format::FLOAT32, vec![1])));
    if is_in_words(scheme) {
        arrays.push(array(words::SHAPE, Format::INT64, vec![rank]));
    }
    if scheme.has_zero_points() {
        let axes = ZeroPoints::packed(scheme.element, Shape::new(rows, columns)).axes();
        arrays.push(array(words::ZERO_POINTS, Format::INT32, axes));
    }
    arrays
}

/// The metadata that describes these quantized tensors, if there are any.
pub fn record<'a>(
    tensors: impl Iterator<Item = (&'a str, &'a [u64], Scheme)> + Clone,
) -> Option<(String, String)> {
    tensors.clone().next()?;
    let entry =
        |(name, shape, scheme): (_, _, Scheme)| (name, Recorded { scheme: scheme.name(), shape });
    let record = Record { version: VERSION, tensors: Object(tensors.map(entry)) };
    Some((KEY.to_owned(), serde_json::to_string(&record).expect(ONLY_STRING_KEYS)))
}

/// Binds the tensors that the headers' records describe, and says whether there are any.
pub(super) fn bind(binder: &mut Binder<'_>) -> Result<bool> {
    #[derive(serde::Deserialize)]
    struct Versioned {
        version: u64,
    }
    let metadata = binder.metadata();
    // Parsing a scheme takes far longer than the rest, and most tensors share one.
    let mut last = (String::new(), Scheme::FP8_ROW);
    for (_, text) in metadata.filter(|(key, _)| key == KEY) {
        let malformed = |error| binder.unknown(&format!("its {KEY} metadata is invalid: {error}"));
        let Versioned { version } = serde_json::from_str(text).map_err(malformed)?;
        if version != VERSION {
            return Err(binder.unknown(&format!("its layout version is {version}, not {VERSION}")));
        }
        let Record::<Entries<Recorded<Axes>>> { tensors, .. } =
            serde_json::from_str(text).map_err(malformed)?;
        for (name, Recorded { scheme, shape: Axes(axes) }) in tensors.0 {
            if scheme != last.0 || scheme.is_empty() {
                let parsed = Scheme::from_name(&scheme)
                    .map_err(|e| binder.unknown(&format!("{name}: {e}")))?;
                last = (scheme, parsed);
            }
            bind_one(binder, name, axes, last.1)?;
        }
    }
    Ok(!last.0.is_empty())
}

fn bind_one(binder: &mut Binder<'_>, name: String, axes: Vec<u64>, scheme: Scheme) -> Result<()> {
    let fit = || {
        let layout = layout(scheme);
        let codes = binder.need(&name, layout.codes)?;
        let wanted = array::elements(&axes).map(|_| arrays(&name, &axes, scheme).swap_remove(0));
        if wanted.is_none_or(|wanted| (wanted.format, &wanted.axes) != (codes.format, &codes.axes))
        {
            let Array { name, format, axes: found, .. } = codes;
            return Err(format!("{name} is {format} {found:?}, which is not {axes:?} in {scheme}"));
        }
        Ok((codes, binder.scales(&name, &layout, scheme, name.clone(), axes)?))
    };
    let (codes, scaled) = fit().map_err(|why: String| binder.unknown(&why))?;
    let mut padding = 0;
    if is_in_words(scheme) {
        padding = words::padding(scheme.element, Shape::of(&scaled.axes).columns);
        binder.take_redundant(&name)?;
    }
    binder.commit(codes, ScaledCodes { recorded: true, padding, ..scaled })
}
