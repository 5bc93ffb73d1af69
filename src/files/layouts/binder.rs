//! Fitting layouts to a checkpoint's arrays.

use std::{collections::HashMap, path::Path};

use super::layout::{MakerLayout, is_wide_float, short_scale};
use super::words::{SHAPE, ZERO_POINTS, ZeroPoints};
use crate::files::array::{Array, MAX_AXES};
use crate::files::error::{Error, Result};
use crate::files::input::reader::Reader;
use crate::files::input::shard::Shard;
use crate::files::tensor::{OuterScale, ScaledCodes};
use crate::spec::{Block, BlockGrid, Cast, Format, Scale, Scheme, Shape, Values};

/// What an array is to the model.
pub enum ArrayRole {
    Plain,
    Codes(Box<ScaledCodes>),
    /// A scale or a marker.
    Part,
}

pub(super) struct Binder<'a> {
    path: &'a Path,
    shards: &'a [Shard],
    pub arrays: &'a [Array],
    pub reader: Reader<'a>,
    by_name: HashMap<&'a str, usize>,
    roles: Vec<ArrayRole>,
    markers: Vec<String>,
}

impl<'a> Binder<'a> {
    pub fn new(path: &'a Path, shards: &'a [Shard], arrays: &'a [Array]) -> Result<Self> {
        let mut by_name = HashMap::with_capacity(arrays.len());
        for (at, Array { name, .. }) in arrays.iter().enumerate() {
            if by_name.insert(name.as_str(), at).is_some() {
                return Err(Error::invalid(path, format!("it holds {name} twice")));
            }
        }
        let (reader, roles) =
            (Reader::new(shards), arrays.iter().map(|_| ArrayRole::Plain).collect());
        Ok(Self { path, shards, arrays, reader, by_name, roles, markers: Vec::new() })
    }

    /// The metadata of every shard's header.
    pub fn metadata(&self) -> impl Iterator<Item = &'a (String, String)> + use<'a> {
        self.shards.iter().flat_map(|shard| &shard.metadata)
    }

    /// Each array's role, and the names of the markers.
    pub fn finish(self) -> (Vec<ArrayRole>, Vec<String>) {
        (self.roles, self.markers)
    }

    pub fn unknown(&self, why: &str) -> Error {
        let problem = format!("it is quantized in a layout that we cannot read: {why}");
        Error::invalid(self.path, problem)
    }

    /// The arrays that have no role yet.
    pub fn unbound(&self) -> impl Iterator<Item = &'a Array> {
        let all = self.arrays.iter().zip(&self.roles);
        all.filter_map(|(array, role)| matches!(role, ArrayRole::Plain).then_some(array))
    }

    /// The array of this name, unless it has a role.
    pub fn find(&self, stem: &str, suffix: &str) -> Option<&'a Array> {
        let &at = self.by_name.get(&*[stem, suffix].concat())?;
        matches!(self.roles[at], ArrayRole::Plain).then(|| &self.arrays[at])
    }

    pub fn need(&self, stem: &str, suffix: &str) -> Result<&'a Array, String> {
        self.find(stem, suffix).ok_or_else(|| format!("{stem}{suffix} is missing"))
    }

    fn assign(&mut self, array: &Array, role: ArrayRole) {
        self.roles[self.by_name[array.name.as_str()]] = role;
    }

    pub fn take_marker(&mut self, array: &Array) {
        self.markers.push(array.name.clone());
        self.assign(array, ArrayRole::Part);
    }

    /// Gives `codes` and its scales their roles, and reads the outer scale.
    pub fn commit(&mut self, codes: &Array, mut scaled: ScaledCodes) -> Result<()> {
        self.assign(&scaled.scales, ArrayRole::Part);
        if let Some(outer) = &mut scaled.outer {
            outer.value = self.reader.scalar(&outer.stored)?;
            self.assign(&outer.stored, ArrayRole::Part);
        }
        if let Some(zero_points) = &scaled.zero_points {
            self.assign(&zero_points.0, ArrayRole::Part);
        }
        self.assign(codes, ArrayRole::Codes(Box::new(scaled)));
        Ok(())
    }

    /// Binds every array of scales that has codes beside it under one of `layouts`.
    pub fn bind_all(&mut self, layouts: &[MakerLayout]) -> Result<()> {
        for array in self.arrays {
            let mut fits = Vec::new();
            let mut misfit = None;
            for layout in layouts {
                let stem = array.name.strip_suffix(layout.scales);
                let stem = stem.filter(|stem| self.find(stem, layout.scales).is_some());
                let codes = stem.and_then(|stem| self.find(stem, layout.codes));
                // A wide float is no code, and `x_scale` beside it may be a weight of its own.
                let codes = codes.filter(|codes| !is_wide_float(codes.format));
                let Some((stem, _)) = stem.zip(codes) else { continue };
                let declared = self.declared_axes(stem)?;
                match self.fit(stem, layout, &declared) {
                    Ok(fit) => fits.push(fit),
                    Err(why) => drop(misfit.get_or_insert(why)),
                }
            }
            // In a model that has both kinds of group, the symmetric layout fits every tensor.
            if fits.iter().any(|(_, scaled)| scaled.zero_points.is_some()) {
                fits.retain(|(_, scaled)| scaled.zero_points.is_some());
            }
            let Some((codes, scaled)) = fits.pop() else {
                misfit.map_or(Ok(()), |why| Err(self.unknown(&why)))?;
                continue;
            };
            let reading = |s: &ScaledCodes| {
                (s.scheme.element, BlockGrid::new(Shape::of(&s.axes), s.scheme.block).block)
            };
            if fits.iter().any(|(_, other)| reading(other) != reading(&scaled)) {
                return Err(self.unknown(&format!("{} fits several of its schemes", array.name)));
            }
            self.take_redundant(&scaled.name)?;
            self.commit(codes, scaled)?;
        }
        Ok(())
    }

    /// Binds the one tensor at `stem`.
    pub fn bind(&mut self, stem: &str, layout: &MakerLayout) -> Result<()> {
        let (codes, scaled) = self.fit(stem, layout, &[]).map_err(|why| self.unknown(&why))?;
        self.commit(codes, scaled)
    }

    /// The axes that compressed-tensors stores beside packed codes, or none.
    fn declared_axes(&mut self, stem: &str) -> Result<Vec<u64>> {
        let Some(shape) = self.find(stem, SHAPE) else { return Ok(Vec::new()) };
        let (Array { name, format, .. }, len) = (shape, shape.elements());
        if format.as_integer().is_none() || len > MAX_AXES as u64 {
            return Err(self.unknown(&format!("{name} is {format} {:?}, and no shape", shape.axes)));
        }
        let (mut bytes, mut axes) = (Vec::new(), vec![0u64; len as usize]);
        self.reader.elements(shape, 0..len, &mut bytes)?;
        Values::new(*format, &bytes, len)
            .and_then(|stored| crate::run::convert(Cast::to(Format::UINT64), stored, &mut axes))
            .map_err(|cause| Error::conversion(name, cause))?;
        Ok(axes)
    }

    /// Takes what compressed-tensors stores and the values no longer depend on.
    pub fn take_redundant(&mut self, name: &str) -> Result<()> {
        if let Some(shape) = self.find(name, SHAPE) {
            self.assign(shape, ArrayRole::Part);
        }
        // Zero points in words are offset, so bytes of zero are no zeros there.
        let small = |array: &&Array| array.bytes() <= 16 << 20 && array.format != Format::INT32;
        if let Some(zero_points) = self.find(name, ZERO_POINTS).filter(small) {
            let mut bytes = Vec::new();
            self.reader.elements(zero_points, 0..zero_points.elements(), &mut bytes)?;
            if bytes.iter().all(|&byte| byte == 0) {
                self.assign(zero_points, ArrayRole::Part);
            }
        }
        Ok(())
    }

    /// The codes at `stem` and their meaning under `layout`, or why it does not fit.
    fn fit(
        &self,
        stem: &str,
        layout: &MakerLayout,
        declared: &[u64],
    ) -> Result<(&'a Array, ScaledCodes), String> {
        let codes = self.need(stem, layout.codes)?;
        let Array { name, format, .. } = codes;
        let misfit =
            || format!("{name} is {format} {:?}, which does not fit its scheme", codes.axes);
        let (container, element) = layout.packed.unwrap_or((*format, *format));
        let mut axes = codes.axes.clone();
        if layout.transposed {
            // A block of every row is in memory at once. Real matrices have a few thousand.
            let [.., 0..=65_536, groups, 16] = &mut axes[..] else { return Err(misfit()) };
            *groups = groups.saturating_mul(16);
            axes.pop();
        }
        if let (Some(last), Some(_)) = (axes.last_mut(), layout.packed) {
            let bits = last.saturating_mul(container.bits().into());
            *last = bits / u64::from(element.bits());
        }
        let shape = Shape::of(&axes);
        // Blocks of several rows must not straddle two matrices of a stack.
        let straddles = matches!(axes[..], [_, .., rows, _]
            if layout.block.rows != Block::ALL && !rows.is_multiple_of(layout.block.rows));
        let fills = u128::from(shape.elements()) * u128::from(element.bits())
            == u128::from(codes.bytes()) * 8;
        let scheme = Scheme::new(element, layout.block, Scale::F32);
        if *format != container || straddles || !fills || scheme.check().is_err() {
            return Err(misfit());
        }
        let mut padding = 0;
        if let ([rows @ .., stored], [declared_rows @ .., columns]) = (&mut axes[..], declared) {
            let per_word = if container == Format::INT32 { 32 / element.bits() } else { 1 };
            padding = stored.wrapping_sub(*columns);
            if rows != declared_rows || *columns > *stored || padding >= per_word.into() {
                return Err(format!("{stem}_shape says {declared:?}, and {}", misfit()));
            }
            *stored = *columns;
        }
        let name = format!("{stem}{}", layout.dense);
        let mut scaled = ScaledCodes { padding, ..self.scales(stem, layout, scheme, name, axes)? };
        if let ([.., rows, columns], true) = (&mut scaled.axes[..], layout.transposed) {
            std::mem::swap(rows, columns);
        }
        Ok((codes, scaled))
    }

    /// Finds and checks the scales of a tensor with `axes`.
    pub fn scales(
        &self,
        stem: &str,
        layout: &MakerLayout,
        mut scheme: Scheme,
        name: String,
        axes: Vec<u64>,
    ) -> Result<ScaledCodes, String> {
        let describe =
            |array: &Array| format!("{} is {} {:?}", array.name, array.format, array.axes);
        let mut scales = self.need(stem, layout.scales)?.clone();
        let has_format = match layout.scale_format {
            Some(Format::FLOAT8_E8M0FNU) if scales.format == Format::UINT8 => true,
            Some(format) => scales.format == format,
            None => scales.format.as_float().is_some(),
        };
        let wanted = scheme.scales_shape(Shape::of(&axes));
        // Makers differ in their axes of length 1, and in whether stacked matrices keep theirs.
        let last = scales.axes.iter().rev().find(|&&axis| axis != 1).copied().unwrap_or(1);
        let has_shape = scales.elements() == wanted.elements()
            && (wanted.columns == 1 || last == wanted.columns)
            && (wanted.columns != 1 || wanted.rows == 1 || !matches!(scales.axes[..], [1, _]));
        if !has_format || !has_shape {
            let (found, block) = (describe(&scales), scheme.block);
            let format =
                layout.scale_format.map_or("float".to_owned(), |format| format.to_string());
            return Err(format!(
                "{found}, but blocks of {block} in {axes:?} take {format} {wanted}"
            ));
        }
        scales.format = layout.scale_format.unwrap_or(scales.format);
        let mut outer = None;
        if let Some((suffix, divides)) = layout.outer {
            let stored = self.need(stem, suffix)?.clone();
            if stored.elements() != 1 || stored.format.as_float().is_none() {
                return Err(format!("{}, and not one float", describe(&stored)));
            }
            outer = Some(OuterScale { stored, value: 1.0, divides });
            // Our record names its kind of scale. Among other makers, two levels mean NVFP4.
            if !scheme.has_tensor_scale() {
                scheme.scale = Scheme::NVFP4.scale;
            }
        } else if scales.format == Format::FLOAT8_E8M0FNU && scheme.scale == Scale::F32 {
            scheme.scale = Scale::E8m0(None);
        }
        let mut zero_points = None;
        if layout.has_zero_points {
            if scheme.element.as_integer().is_none() {
                return Err(format!("{name} has zero points, and is not of integers"));
            }
            let stored = self.need(stem, ZERO_POINTS)?;
            let places = ZeroPoints::of(stored, scheme.element, wanted).ok_or_else(|| {
                format!("{}, and not the zero points of {wanted} scales", describe(stored))
            })?;
            zero_points = Some(Box::new((stored.clone(), places)));
        }
        if let (Some(scale), Some(_)) =
            (short_scale(scales.format, layout.has_zero_points), scheme.element.as_integer())
        {
            scheme.scale = scale;
        }
        let MakerLayout { flip, transposed, .. } = *layout;
        Ok(ScaledCodes {
            name,
            axes,
            scheme,
            scales,
            outer,
            zero_points,
            flip,
            transposed,
            tiled: false,
            padding: 0,
            recorded: false,
        })
    }
}
