//! A plot of the gap between a format's values against their magnitude, both on log scales.

use std::io::{self, Write};

use narrowcast::FloatFormat;

const COLUMNS: i32 = 64;
const ROWS: i32 = 16;

pub fn gaps(float: FloatFormat) -> io::Result<()> {
    let (emin, emax) = (float.emin(), float.emax());
    let least = emin - float.mantissa_bits() as i32;
    let (binades, sizes) = (emax - least + 1, emax - emin + 1);
    // Where there is room, every binade gets as many columns and every size of gap a row.
    let width = if binades <= COLUMNS { COLUMNS / binades * binades } else { COLUMNS };
    let binade_at = |column: i32| least + ((column + 1) * binades - 1) / width;
    let stride = (sizes - 1) / ROWS + 1;

    let mut out = io::stdout().lock();
    writeln!(out, "gap between neighbouring values, by magnitude (░ subnormal, █ normal)")?;
    for rise in (0..sizes).step_by(stride as usize).rev() {
        let cell = |binade: i32| match (binade - emin).max(0) >= rise {
            true if binade < emin => '░',
            true => '█',
            false => ' ',
        };
        let cells: String = (0..width).map(binade_at).map(cell).collect();
        writeln!(out, "{:>9} ┤{cells}", format!("2^{}", least + rise))?;
    }

    // The ends are labelled first, then 1 and the smallest normal value where they have room.
    let (mut axis, mut labels) = (vec!['─'; width as usize + 1], vec![' '; width as usize + 10]);
    for binade in [least, emax + 1, 0, emin].into_iter().filter(|b| (least..=emax + 1).contains(b))
    {
        let column = ((binade - least) * width / binades) as usize;
        let label = if binade == 0 { "1".to_owned() } else { format!("2^{binade}") };
        if labels[column.saturating_sub(1)..=column + label.len()].iter().all(|&cell| cell == ' ') {
            labels.splice(column..column + label.len(), label.chars());
            axis[column] = '┬';
        }
    }
    writeln!(out, "{:9} └{}", "", String::from_iter(axis))?;
    writeln!(out, "{:9}  {}", "", String::from_iter(labels).trim_end())
}
