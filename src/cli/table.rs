//! Text in aligned columns.

use std::io::{self, Write};

/// Prints `rows` under `header`. A heading that starts with `>` aligns its column to the right.
pub fn print(header: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> io::Result<()> {
    let headings =
        header.iter().map(|heading| heading.trim_start_matches('>').to_owned()).collect();
    let rows: Vec<Vec<String>> = std::iter::once(headings).chain(rows).collect();
    // One very long cell pushes its own row aside, and not all the others.
    let width = |column: usize| {
        let cells = rows.iter().filter_map(|row| row.get(column));
        cells.map(|cell| cell.chars().count()).max().unwrap_or(0).min(100)
    };
    let widths: Vec<_> = (0..header.len()).map(width).collect();
    let mut out = io::BufWriter::new(io::stdout().lock());
    for row in &rows {
        let cells = row.iter().zip(header).zip(&widths).map(|((cell, heading), &width)| {
            if heading.starts_with('>') {
                format!("{cell:>width$}")
            } else {
                format!("{cell:width$}")
            }
        });
        writeln!(out, "{}", cells.collect::<Vec<_>>().join("  ").trim_end())?;
    }
    out.flush()
}
