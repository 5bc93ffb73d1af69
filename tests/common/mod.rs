//! What the tests share. Each test file uses a part of it.
#![allow(dead_code)]

use narrowcast::{Cast, Format, Job, Losses, Result, Values, ValuesMut};

/// Converts one code with `run`.
pub fn convert_code(
    run: impl Fn(Job<'_>) -> Result<Losses>,
    cast: Cast,
    from: Format,
    code: u64,
) -> Result<u64> {
    let (input, mut output) = (code.to_le_bytes(), [0; 8]);
    let values = Values::new(from, &input[..from.bytes_for(1) as usize], 1)?;
    let room = ValuesMut::new(cast.format, &mut output[..cast.format.bytes_for(1) as usize], 1)?;
    run(Job::convert(cast, values, room)?)?;
    Ok(u64::from_le_bytes(output))
}

/// Checks `run` against every row of the table of known answers.
pub fn assert_known_answers(run: impl Fn(Job<'_>) -> Result<Losses>) {
    let hex = |text: &str| u64::from_str_radix(&text[2..], 16).unwrap();
    let rows: Vec<_> = include_str!("../data/known_answers.tsv").lines().skip(1).collect();
    assert_eq!(rows.len(), 50);
    for row in rows {
        let [from, bits, to, rounding, overflow, code, _] = row.split('\t').collect::<Vec<_>>()[..]
        else {
            panic!("malformed row: {row}")
        };
        let cast = Cast::to(to.parse().unwrap())
            .rounding(rounding.parse().unwrap())
            .overflow(overflow.parse().unwrap());
        assert_eq!(
            convert_code(&run, cast, from.parse().unwrap(), hex(bits)).unwrap(),
            hex(code),
            "{row}"
        );
    }
}
