//! Each float format's limits against `finfo`, and its ulps against `spacing`.

use crate::support::{RUNNERS, decode, format};
use crate::tables::{crc32, inputs, rows};

#[test]
fn limits_and_ulps_equal_numpy_and_ml_dtypes() {
    let rows = rows::<11>("limits.tsv");
    assert_eq!(rows.len(), 15);
    for [name, limits @ .., description, ulps] in rows {
        let (format, float) = (format(&name), format(&name).as_float().unwrap());
        let ours = [
            float.bits().into(),
            float.precision().into(),
            float.emin().into(),
            float.emax().into(),
            float.epsilon(),
            float.largest(),
            float.smallest_normal(),
            float.smallest_positive(),
        ];
        assert_eq!(ours, limits.map(|limit| limit.parse::<f64>().unwrap()), "{name}");

        let mut values = decode(RUNNERS[0].1, format, &inputs(format, &description));
        values.retain(|value| value.abs() < float.largest());
        let mut gaps = vec![0.0; values.len()];
        float.ulps(&values, &mut gaps).unwrap();
        assert_eq!(crc32(bytemuck::cast_slice(&gaps)), ulps, "{name}");
    }
}
