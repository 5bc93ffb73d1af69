//! Facts about formats.

use narrowcast::{FloatFormat, Format, Scheme};
use numpy::{PyReadonlyArray1, PyReadwriteArray1};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::errors::{contained, raised};

/// A format's full name, and the bytes that an element takes in an array.
#[pyfunction]
pub fn format(name: &str) -> PyResult<(String, u32)> {
    let format: Format = name.parse().map_err(raised)?;
    Ok((format.to_string(), format.storage_bits().div_ceil(8)))
}

/// The names of the formats, and those of the presets.
#[pyfunction]
pub fn names() -> (Vec<String>, Vec<&'static str>) {
    let formats = Format::ALL.iter().map(ToString::to_string).collect();
    (formats, Scheme::PRESETS.iter().map(|&(name, _)| name).collect())
}

fn float(name: &str) -> PyResult<FloatFormat> {
    let format: Format = name.parse().map_err(raised)?;
    format
        .as_float()
        .ok_or_else(|| PyValueError::new_err(format!("{format} is not a float format")))
}

/// The fields of `narrowcast.FloatInfo`.
#[pyfunction]
pub fn finfo<'py>(py: Python<'py>, name: &str) -> PyResult<Bound<'py, PyDict>> {
    let (float, fields) = (float(name)?, PyDict::new(py));
    fields.set_item("name", Format::from(float).to_string())?;
    fields.set_item("bits", float.bits())?;
    fields.set_item("nexp", float.exponent_bits())?;
    fields.set_item("nmant", float.mantissa_bits())?;
    fields.set_item("bias", float.bias())?;
    fields.set_item("eps", float.epsilon())?;
    fields.set_item("max", float.largest())?;
    fields.set_item(
        "min",
        if float.is_signed() { -float.largest() } else { float.smallest_positive() },
    )?;
    fields.set_item("smallest_normal", float.smallest_normal())?;
    fields.set_item("smallest_subnormal", float.smallest_positive())?;
    fields.set_item("has_infinity", float.has_infinity())?;
    fields.set_item("has_nan", float.has_nan())?;
    fields.set_item("has_negative_zero", float.has_negative_zero())?;
    Ok(fields)
}

/// Writes the gap between a format's values around each value.
#[pyfunction]
pub fn ulps(
    py: Python<'_>,
    name: &str,
    values: PyReadonlyArray1<'_, f64>,
    mut gaps: PyReadwriteArray1<'_, f64>,
) -> PyResult<()> {
    let (float, values, gaps) = (float(name)?, values.as_slice()?, gaps.as_slice_mut()?);
    py.detach(|| contained(|| float.ulps(values, gaps).map_err(raised)))
}
