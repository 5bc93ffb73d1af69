//! A job too large for the cache writes its output another way, and must give the same.

use narrowcast::{Cast, Format, Losses, Overflow, Quantized, Rounding, Scheme, Shape, Values};

/// Large jobs repeat a small one of this length, so that tiles start at many places in it.
const SMALL: usize = 20_001;

/// Codes that are mostly ordinary, with a few of each kind that makes a loop give up.
fn small_input(format: Format) -> Vec<u8> {
    let mut rng = fastrand::Rng::with_seed(0);
    let mut values: Vec<f64> = (0..SMALL).map(|_| (rng.f64() - 0.5) * 200.0).collect();
    values[..4].copy_from_slice(&[0.0, -1e-30, 1e30, f64::NEG_INFINITY]);
    narrowcast::convert_to_vec(Cast::to(format).overflow(Overflow::Saturate), &values).unwrap().0
}

/// Checks that `run`, given a count of repeats, writes and loses that many times what it does once.
fn assert_repeats(name: &str, bytes: [usize; 2], run: impl Fn(usize, &mut [u8]) -> Losses) {
    let ([read, written], mut once) = (bytes, vec![0; bytes[1]]);
    let (losses, repeats) = (run(1, &mut once), ((33 << 20) / (read + written)) | 1);
    let mut room = vec![0; repeats * written + 128];
    let line = room.as_ptr().align_offset(64);
    for offset in [16, 1] {
        room.fill(0xA5);
        let (output, after) = room[line + offset..].split_at_mut(repeats * written);
        assert_eq!(run(repeats, output), std::iter::repeat_n(losses, repeats).sum(), "{name}");
        assert!(output.chunks(written).all(|part| part == once), "{name} at offset {offset}");
        assert!(after.iter().all(|&byte| byte == 0xA5), "{name} wrote past its end");
    }
}

#[test]
fn large_casts_equal_small_ones() {
    let pairs = "f32 bf16, f32 f16, f32 float8_e5m2, bf16 float8_e4m3fn, bf16 f32, f16 f32, \
        float8_e4m3fn bf16, f64 f32, f32 f64, f32 int8, int64 int32, int16 uint8, f32 bool, f32 complex64";
    for pair in pairs.split(", ") {
        let (from, to) = pair.split_once(' ').unwrap();
        let [from, to]: [Format; 2] = [from, to].map(|name| name.parse().unwrap());
        let cuts =
            if to.as_integer().is_some() { Rounding::TowardZero } else { Rounding::NearestEven };
        let (cast, input) =
            (Cast::to(to).rounding(cuts).overflow(Overflow::Saturate), small_input(from));
        let bytes = [input.len(), to.bytes_for(SMALL as u64) as usize];
        assert_repeats(pair, bytes, |repeats, output| {
            let input = input.repeat(repeats);
            let values = Values::new(from, &input, (repeats * SMALL) as u64).unwrap();
            narrowcast::convert(cast, values, output).unwrap()
        });
    }
}

#[test]
fn large_quantizations_equal_small_ones() {
    let (scheme, input) = (Scheme::MXFP8, small_input(Format::FLOAT32));
    assert_repeats("mxfp8", [input.len(), SMALL], |repeats, codes| {
        let (input, shape) = (input.repeat(repeats), Shape::new(repeats as u64, SMALL as u64));
        let scales = &mut vec![0; repeats * SMALL.div_ceil(32)][..];
        let values = Values::new(Format::FLOAT32, &input, shape.elements()).unwrap();
        narrowcast::quantize(
            values,
            &mut Quantized { scheme, shape, codes, scales, tensor_scale: 1.0 },
        )
        .unwrap()
    });
}
