//! The part of a pass that one dispatch takes: the parameters that describe it, and the items that it uses.

use std::ops::Range;

use super::kernel::{Arrangement, Kernel, Role};
use super::parameters::{Parameters, for_dividing_by};
use super::tuning::{PARTIAL_MAXIMA, WINDOW_ELEMENTS};
use super::units::{MAX_EXTENT, Place, Units};
use crate::spec::{Addressing, Block, BlockGrid, Key, Operation, Scaling, Shape, View};

/// A pass, as it applies to one orientation of an operation.
#[derive(Clone, Copy)]
pub(super) struct Sweep {
    pub side: Operation,
    pub kernel: Kernel,
    pub units: Units,
}

pub(super) struct Window {
    sweep: Sweep,
    /// Its first and last units. A transposing kernel takes the rectangle between them, and any
    /// other kernel the whole rows.
    first: Place,
    last: Place,
    /// The units, or the teams, that the kernel counts through.
    count: u64,
}

/// The items of an array that a window uses.
pub(super) struct Footprint {
    pub item_bits: u32,
    /// The item at the first column of the window's first row.
    pub origin: u64,
    pub stride: u64,
    pub used: Range<u64>,
}

impl Window {
    /// The units in `range`, counted row by row.
    pub fn of_units(sweep: Sweep, range: Range<u64>) -> Self {
        let (first, last) = (sweep.units.place(range.start), sweep.units.place(range.end - 1));
        let mut window = Self { sweep, first, last, count: range.end - range.start };
        if sweep.kernel.team().is_some() {
            let blocks = sweep.units.grid.touched_by(&window.elements());
            window.count = blocks.end - blocks.start;
        }
        window
    }

    /// A rectangle of a transposing kernel's `strips`, over these rows of its [`cells`](Self::cells).
    pub fn of_strips(sweep: Sweep, rows: Range<u64>, strips: Range<u64>) -> Self {
        let (units, strip) = (sweep.units, u64::from(sweep.kernel.strip()));
        let cell = Self::cell(sweep);
        let at = |row: u64, in_row: u64| units.place(row * units.per_row() + in_row);
        let first = at(rows.start * cell.rows, strips.start * strip * cell.columns);
        let last_row = (rows.end * cell.rows).min(units.grid.shape.rows) - 1;
        let last = at(last_row, (strips.end * strip * cell.columns).min(units.per_row()) - 1);
        Self {
            sweep,
            first,
            last,
            count: (rows.end - rows.start) * (strips.end - strips.start) * strip,
        }
    }

    /// The rows and units of what a kernel counts: a team's block, or else one unit.
    fn cell(Sweep { kernel, units, .. }: Sweep) -> Shape {
        kernel
            .team()
            .map_or(Shape::new(1, 1), |_| Shape::new(units.grid.block.rows, units.per_block_row()))
    }

    /// The rows and columns of those in the whole tensor.
    pub fn cells(sweep: Sweep) -> Shape {
        let (cell, units) = (Self::cell(sweep), sweep.units);
        Shape::new(
            units.grid.shape.rows.div_ceil(cell.rows),
            units.per_row().div_ceil(cell.columns),
        )
    }

    fn elements(&self) -> Range<u64> {
        let index = |row: u64, column: u64| row * self.sweep.units.grid.shape.columns + column;
        index(self.first.row, self.first.columns.start)..index(self.last.row, self.last.columns.end)
    }

    pub fn workgroups(&self) -> u64 {
        let kernel = self.sweep.kernel;
        let each = kernel
            .team()
            .map_or(kernel.held_units * kernel.workgroup, |team| kernel.workgroup / team.members);
        self.count.div_ceil(each.into())
    }

    /// All the parameters that no binding changes, if the kernel can count as far as the window needs.
    pub fn parameters(&self) -> Option<Parameters> {
        let (Self { first, last, count, .. }, Sweep { mut side, kernel, units }) =
            (self, self.sweep);
        let BlockGrid { shape, block } = units.grid;
        let (origin, end) = (first.row * shape.columns, self.elements().end);
        // A linear kernel asks only whether its window is the first.
        let first_row = (first.row % block.rows).min(MAX_EXTENT);
        let cell = Self::cell(self.sweep);
        let (first_cell, rows) = (first.in_row / cell.columns, last.row - first.row + 1);
        let last_row =
            if kernel.arrangement == Arrangement::Linear { 0 } else { first_row + rows - 1 };
        let is_short = count * cell.elements() * units.length <= 2 * WINDOW_ELEMENTS;
        if !is_short
            || (first_cell + count - 1).max(last_row).max(end - origin - first.columns.start)
                > MAX_EXTENT
        {
            return None;
        }
        let (&mut seed, &mut first_index) = side.stream_mut();
        // The index is left out where it changes nothing, so that more dispatches are alike.
        let first_index =
            if kernel.work.is_stochastic() { first_index.wrapping_add(origin) } else { 0 };
        let clears_padding = end == units.elements && side.clears_padding() && !kernel.reads_rows;
        let used_bits = end % 8 * u64::from(kernel.output.storage_bits());
        let scaling = side.scheme().map(|scheme| scheme.scaling);
        let blocks = side.grid().blocks_shape();
        Some(Parameters {
            key: Key::new(seed).0,
            first_index: [first_index as u32, (first_index >> 32) as u32],
            units_per_row: for_dividing_by(units.per_row()),
            units_per_block_row: for_dividing_by(units.per_block_row()),
            block_rows: for_dividing_by(block.rows),
            blocks_across: for_dividing_by(units.grid.across()),
            rows: for_dividing_by(rows.div_ceil(cell.rows)),
            columns: shape.columns as u32,
            block_columns: block.columns as u32,
            first_in_row: first_cell as u32,
            first_row: first_row as u32,
            count: *count as u32,
            elements: (end - origin) as u32,
            padding_bits: if clears_padding { (used_bits.wrapping_neg() % 8) as u32 } else { 0 },
            first_scale_row: (first.row / block.rows % Addressing::TILE.rows) as u32,
            scales_shape: [blocks.rows.saturating_sub(first.row), blocks.columns]
                .map(|extent| extent.min(MAX_EXTENT) as u32),
            amax: if let Some(Scaling::Amax(amax)) = scaling { amax.to_bits() } else { 0 },
            ..Parameters::default()
        })
    }

    /// What the window uses of the array for `role`, which must not be the state.
    pub fn footprint(&self, role: Role) -> Footprint {
        let Self { sweep: Sweep { side, kernel, units }, first, last, .. } = self;
        let BlockGrid { shape, block } = units.grid;
        // Unless it is strided, a kernel has its own idea of rows, which have no gaps.
        let as_seen = |addressing: Addressing, columns| match kernel.arrangement {
            Arrangement::Strided => addressing,
            _ => View::at(addressing.offset()).addressing(columns),
        };
        let of_elements = |item_bits, addressing| {
            let addressing = as_seen(addressing, shape.columns);
            let used = addressing.at(first.row, first.columns.start)
                ..addressing.at(last.row, last.columns.end - 1) + 1;
            Footprint {
                item_bits,
                origin: addressing.at(first.row, 0),
                stride: addressing.stride(),
                used,
            }
        };
        let of_blocks = |item_bits, addressing| {
            let (across, touched) = (units.grid.across(), units.grid.touched_by(&self.elements()));
            let addressing = as_seen(addressing, across);
            let at = |block: u64| addressing.at(block / across, block % across);
            let (mut origin, mut used) = (
                addressing.at(first.row / block.rows, 0),
                at(touched.start)..at(touched.end - 1) + 1,
            );
            if let Addressing::Tiles { .. } = addressing {
                origin = addressing
                    .at(first.row / block.rows / Addressing::TILE.rows * Addressing::TILE.rows, 0);
                used = origin..addressing.end(Shape::new(last.row / block.rows + 1, across));
            }
            // The scales of blocks that footprint all rows stay where they are when a step moves the rows.
            let spans_rows = kernel.reads_rows
                && side.scheme().is_some_and(|scheme| scheme.block.rows == Block::ALL);
            Footprint {
                item_bits,
                origin,
                stride: if spans_rows { 0 } else { addressing.stride() },
                used,
            }
        };
        match role {
            Role::Input => of_elements(kernel.input.storage_bits(), side.input_addressing()),
            Role::Output => of_elements(kernel.output.storage_bits(), side.output_addressing()),
            Role::Scales => of_blocks(kernel.scale_bits(), side.scales_addressing()),
            Role::Scratch if !kernel.uses_partials() => {
                of_blocks(32, View::DENSE.addressing(units.grid.across()))
            }
            Role::Scratch | Role::State => {
                Footprint { item_bits: 32, origin: 0, stride: 0, used: 0..PARTIAL_MAXIMA.into() }
            }
        }
    }
}
