//! compressed-tensors' `pack-quantized`: integers in 32-bit words, offset so that none is negative.
//!
//! Codes are packed along each row, and zero points down each column of the scales.

use std::ops::Range;

use crate::files::array::Array;
use crate::spec::{Format, Scale, Scheme, Shape, packing};

/// The suffix of the array that has the dense tensor's axes.
pub const SHAPE: &str = "_shape";
/// The suffix of the array of zero points.
pub const ZERO_POINTS: &str = "_zero_point";

/// Whether we write `scheme` in words.
pub fn is_in_words(scheme: Scheme) -> bool {
    let has_short_scales = matches!(scheme.scale, Scale::Bfloat16 | Scale::Float16);
    scheme.has_zero_points() || (scheme.element == Format::INT4 && has_short_scales)
}

/// How many integers of `element` a word holds.
pub fn per_word(element: Format) -> u64 {
    (32 / element.bits()).into()
}

/// What a byte of codes is XORed with, to go between offset integers and two's complement.
pub fn flip(element: Format) -> u8 {
    if element.bits() == 4 { 0x88 } else { 0x80 }
}

/// How many codes after a row of `columns` only fill its last word.
pub fn padding(element: Format, columns: u64) -> u64 {
    columns.wrapping_neg() % per_word(element)
}

/// The codes in `range` of a tensor with rows of `columns` as they are stored, and their range
/// among the stored codes.
pub fn stored_codes(
    element: Format,
    columns: u64,
    range: Range<u64>,
    codes: &[u8],
) -> (Range<u64>, Vec<u8>) {
    let (bits, padding, flip) = (element.bits(), padding(element, columns), flip(element));
    let mut offset: Vec<_> = codes.iter().map(|byte| byte ^ flip).collect();
    if padding == 0 {
        if let (Some(last), used @ 1..) =
            (offset.last_mut(), (range.end - range.start) * u64::from(bits) % 8)
        {
            *last &= (1 << used) - 1;
        }
        return (range, offset);
    }
    let place = |index: u64| index + index / columns * padding;
    let stored = place(range.start)..place(range.end - 1) + 1;
    let mut padded = vec![0; element.bytes_for(stored.end - stored.start) as usize];
    for (from, index) in (0..).zip(range) {
        let code = packing::read(&offset, bits, from);
        packing::append(&mut padded, bits, place(index) - stored.start, code);
    }
    (stored, padded)
}

/// Where the zero points of a grid of scales lie in their array.
#[derive(Clone, Copy, Debug)]
pub struct ZeroPoints {
    element: Format,
    grid: Shape,
    /// How many rows of scales share an item of the array.
    per_item: u64,
    /// What is added to a zero point.
    offset: i16,
}

impl ZeroPoints {
    /// Zero points that are packed in words.
    pub fn packed(element: Format, grid: Shape) -> Self {
        Self { element, grid, per_item: per_word(element), offset: 1 << (element.bits() - 1) }
    }

    /// The zero points that `array` holds for `grid`, if it fits: in words, or as plain int8.
    pub fn of(array: &Array, element: Format, grid: Shape) -> Option<Self> {
        let packed = Self::packed(element, grid);
        let plain = Self { element: Format::INT8, grid, per_item: 1, offset: 0 };
        match array.format {
            Format::INT32 => (array.axes == packed.axes()).then_some(packed),
            Format::INT8 => {
                let is_one = array.elements() == 1 && grid.elements() == 1;
                (is_one || array.axes == plain.axes()).then_some(plain)
            }
            _ => None,
        }
    }

    pub fn axes(self) -> Vec<u64> {
        vec![self.grid.rows.div_ceil(self.per_item), self.grid.columns]
    }

    /// The items that hold the zero points of `scales`, which are whole rows or lie in one row.
    pub fn items(self, scales: &Range<u64>) -> Range<u64> {
        let item = |scale| self.place(scale) / self.per_item;
        item(scales.start)..item(scales.end - 1) + 1
    }

    /// Whether other scales have zero points in those items too.
    pub fn shares_items(self, scales: &Range<u64>) -> bool {
        let is_edge = |scale: u64| {
            scale.is_multiple_of(self.per_item * self.grid.columns) || scale == self.grid.elements()
        };
        !is_edge(scales.start) || !is_edge(scales.end)
    }

    /// Which integer of the array is the zero point of `scale`.
    fn place(self, scale: u64) -> u64 {
        let (row, column) = (scale / self.grid.columns, scale % self.grid.columns);
        (row / self.per_item * self.grid.columns + column) * self.per_item + row % self.per_item
    }

    /// The places of the zero points of `scales`, counted from their first item.
    fn places(self, scales: Range<u64>) -> impl Iterator<Item = u64> {
        let first = self.items(&scales).start * self.per_item;
        scales.map(move |scale| self.place(scale) - first)
    }

    /// The zero points of `scales`, from the bytes of their [`items`](Self::items).
    pub fn unpack(self, scales: Range<u64>, items: &[u8]) -> impl Iterator<Item = i16> {
        self.places(scales).map(move |place| {
            let code = packing::read(items, self.element.bits(), place) as u8;
            if self.offset == 0 { (code as i8).into() } else { i16::from(code) - self.offset }
        })
    }

    /// The bytes of the [`items`](Self::items) of `scales`, with zeros for any other zero points.
    pub fn pack(self, scales: Range<u64>, zero_points: impl Iterator<Item = i16>) -> Vec<u8> {
        let Range { start, end } = self.items(&scales);
        let mut items = vec![0; self.element.bytes_for((end - start) * self.per_item) as usize];
        for (place, zero_point) in self.places(scales).zip(zero_points) {
            let code = (zero_point + self.offset) as u64;
            packing::replace(&mut items, self.element.bits(), place, code);
        }
        items
    }
}
