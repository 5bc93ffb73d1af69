//! An operation's layout: setting it, checking it, and the addresses that follow from it.

use super::error::{Error, Result};
use super::format::Format;
use super::layout::{Addressing, Layout, Orientation, Rows, ScaleLayout, View};
use super::operation::{Operation, Verb};
use super::scheme::Scaling;
use super::shape::{Block, Shape};

/// The second of both orientations starts at a multiple of this many bytes, where any device can bind it.
const SECOND_ALIGNMENT: u64 = 256;

impl Operation {
    /// Gives a cast the rows and columns that a view or a transposition needs, or resizes a tensor.
    pub const fn with_shape(self, input: Shape) -> Self {
        Self { shape: if self.is_transposed() { input.transposed() } else { input }, ..self }
    }

    /// Reads the input from a part of its array.
    pub const fn input_view(self, input: View) -> Self {
        self.with_layout(Layout { input, ..self.layout })
    }

    /// Writes the output into a part of its array. No bit outside that part changes.
    pub const fn output_view(self, output: View) -> Self {
        self.with_layout(Layout { output, ..self.layout })
    }

    /// Sets where the scales lie.
    pub const fn scale_layout(self, scales: ScaleLayout) -> Self {
        self.with_layout(Layout { scales, ..self.layout })
    }

    /// Sets which way round the output is. The bits are those of transposing first.
    pub const fn orientation(self, orientation: Orientation) -> Self {
        self.with_layout(Layout { orientation, ..self.layout }).with_shape(self.input_shape())
    }

    const fn with_layout(self, layout: Layout) -> Self {
        Self { layout, is_plain: layout.is_plain(), ..self }
    }

    /// The input's rows and columns.
    pub const fn input_shape(&self) -> Shape {
        if self.is_transposed() { self.shape.transposed() } else { self.shape }
    }

    /// The same operation on other rows of its arrays. Scales go with the rows of the codes.
    ///
    /// Fails if the operation is transposed or has tiled scales, if the codes would start inside a
    /// block, or if it would replace a scale that earlier rows use.
    pub fn on_rows(self, rows: Rows) -> Result<Self> {
        if rows.output > 0 && self.rewrites_shared_scale() {
            return Err(Error::Unsupported(
                "these rows would replace a scale that earlier rows use; fix it with Scaling::Amax"
                    .to_owned(),
            ));
        }
        self.moved_to(rows)
    }

    /// The same, whatever becomes of earlier rows.
    pub(crate) fn moved_to(self, rows: Rows) -> Result<Self> {
        let Layout {
            input,
            output,
            scales: ScaleLayout::Rows(scales),
            orientation: Orientation::Straight,
        } = self.layout
        else {
            return Err(Error::Unsupported(
                "only straight rows with scales in rows can be moved; use views".to_owned(),
            ));
        };
        let block_rows = self.scheme().map_or(Block::ALL, |scheme| scheme.block.rows.max(1));
        let first = if self.codes_are_output() { rows.output } else { rows.input };
        if block_rows != Block::ALL && !first.is_multiple_of(block_rows) {
            return Err(Error::Unsupported(format!(
                "row {first} is inside a block of {block_rows} rows"
            )));
        }
        let (columns, across) = (self.shape.columns, self.grid().across());
        Ok(self
            .with_shape(Shape::new(rows.count, columns))
            .input_view(input.skipping(rows.input, columns))
            .output_view(output.skipping(rows.output, columns))
            .scale_layout(ScaleLayout::Rows(scales.skipping(first / block_rows, across))))
    }

    /// Whether it stores a scale that follows the data and serves every row.
    fn rewrites_shared_scale(&self) -> bool {
        let Verb::Quantize(scheme) = self.verb else { return false };
        let is_shared = scheme.block.rows == Block::ALL || scheme.has_tensor_scale();
        is_shared && matches!(scheme.scaling, Scaling::Dynamic | Scaling::Delayed)
    }

    /// The bytes of input, up to the end of its last row.
    pub const fn input_bytes(&self) -> u64 {
        self.input_format().bytes_for(self.input_addressing().end(self.shape))
    }

    /// The bytes of output, up to the end of its last row, without the scales.
    pub const fn output_bytes(&self) -> u64 {
        if matches!(self.layout.orientation, Orientation::Both) {
            let second = self.output_format().bytes_for(self.elements());
            return self.transposed_output_start().saturating_add(second);
        }
        self.output_format().bytes_for(self.output_addressing().end(self.shape))
    }

    /// The bytes of the blocks' scales, with any padding; 0 for a cast.
    pub fn scales_bytes(&self) -> u64 {
        let Some(scheme) = self.scheme() else { return 0 };
        let last = self.sides().last().unwrap_or(*self);
        scheme.scale.format().bytes_for(last.scales_addressing().end(last.grid().blocks_shape()))
    }

    /// The byte of the output at which the transposed orientation starts. It is 0 unless there are both.
    pub const fn transposed_output_start(&self) -> u64 {
        self.after_straight(self.output_format(), self.elements())
    }

    /// The byte of the scales at which those of the transposed orientation start.
    pub fn transposed_scales_start(&self) -> u64 {
        let straight = self.orientation(Orientation::Straight);
        let scales = straight.scales_addressing().end(straight.grid().blocks_shape());
        self.scheme().map_or(0, |scheme| self.after_straight(scheme.scale.format(), scales))
    }

    const fn after_straight(&self, format: Format, items: u64) -> u64 {
        // The start must also be a whole number of elements, whose width may have an odd factor.
        let bits = format.storage_bits() as u64;
        let step = SECOND_ALIGNMENT * (bits >> bits.trailing_zeros());
        let is_both = matches!(self.layout.orientation, Orientation::Both);
        if is_both { format.bytes_for(items).div_ceil(step).saturating_mul(step) } else { 0 }
    }

    pub(crate) const fn is_transposed(&self) -> bool {
        matches!(self.layout.orientation, Orientation::Transposed)
    }

    pub(crate) const fn codes_are_output(&self) -> bool {
        matches!(self.verb, Verb::Quantize(_))
    }

    #[inline]
    pub(crate) fn is_plain(&self) -> bool {
        self.is_plain
    }

    /// The same work on dense arrays, whose input is already the output's way round.
    pub(crate) const fn plain(self) -> Self {
        Self { scales_offset: 0, ..self.with_layout(Layout::PLAIN) }
    }

    /// One operation for each orientation that this one writes.
    pub(crate) fn sides(self) -> impl Iterator<Item = Self> {
        if self.layout.orientation != Orientation::Both {
            return [Some(self), None].into_iter().flatten();
        }
        let items = |bytes: u64, format: Format| {
            (u128::from(bytes) * 8 / u128::from(format.storage_bits())) as u64
        };
        let output = View::at(items(self.transposed_output_start(), self.output_format()));
        let scales_offset = self
            .scheme()
            .map_or(0, |scheme| items(self.transposed_scales_start(), scheme.scale.format()));
        let second =
            Self { scales_offset, ..self.orientation(Orientation::Transposed).output_view(output) };
        [Some(self.orientation(Orientation::Straight)), Some(second)].into_iter().flatten()
    }

    /// Rows and columns are the output's, here and in the next two.
    pub(crate) const fn input_addressing(&self) -> Addressing {
        match self.layout.input.addressing(self.input_shape().columns) {
            rows if self.is_transposed() => {
                Addressing::Columns { offset: rows.offset(), column_stride: rows.stride() }
            }
            rows => rows,
        }
    }

    pub(crate) const fn output_addressing(&self) -> Addressing {
        self.layout.output.addressing(self.shape.columns)
    }

    pub(crate) fn scales_addressing(&self) -> Addressing {
        let across = self.grid().across();
        match self.layout.scales {
            ScaleLayout::Rows(view) => {
                View { offset: view.offset.saturating_add(self.scales_offset), ..view }
                    .addressing(across)
            }
            ScaleLayout::Tiled => Addressing::tiled(self.scales_offset, across),
        }
    }

    /// Whether the bits that fill the output's last byte are cleared. In a view they are a neighbour's.
    pub(crate) fn clears_padding(&self) -> bool {
        self.layout.output == View::DENSE
    }

    pub(crate) fn check_in_place(&self) -> Result<()> {
        if self.input_addressing() == self.output_addressing()
            && self.layout.orientation == Orientation::Straight
        {
            return Ok(());
        }
        Err(Error::Unsupported(
            "in place, the input and the output must have the same view".to_owned(),
        ))
    }

    pub(crate) fn check_layout(&self) -> Result<()> {
        let Layout { input, output, scales, orientation } = self.layout;
        let scales_view = if let ScaleLayout::Rows(view) = scales { view } else { View::DENSE };
        let views = [
            ("input", input, self.input_shape().columns),
            ("output", output, self.shape.columns),
            ("scales", scales_view, self.grid().across()),
        ];
        for (which, view, columns) in views {
            if let Some(stride) = view.row_stride.filter(|&stride| stride < columns) {
                let problem =
                    format!("has a row stride of {stride}, but its rows are {columns} long");
                return Err(Error::Memory { which, problem });
            }
        }
        let is_supplied = self.scheme().is_some_and(|scheme| scheme.scaling == Scaling::Supplied);
        let why = match (orientation, self.verb) {
            _ if self.values.is_complex() || self.output_format().is_complex() => {
                "complex tensors must be dense and straight"
            }
            (Orientation::Transposed | Orientation::Both, Verb::Dequantize(_)) => {
                "dequantizing cannot transpose"
            }
            (Orientation::Both, _) if is_supplied => "supplied scales serve one orientation only",
            (Orientation::Both, _) if output != View::DENSE || scales_view != View::DENSE => {
                "with both orientations, only the input takes a view"
            }
            _ if [self.input_bytes(), self.output_bytes(), self.scales_bytes()]
                .iter()
                .any(|&bytes| bytes >= 1 << 60) =>
            {
                "a view reaches further than any memory"
            }
            _ => return Ok(()),
        };
        Err(Error::Unsupported(why.to_owned()))
    }
}
