//! What holds for every scaled scheme, on the reference and on the CPU kernels.

mod numbers_support;

use narrowcast::{
    Block, Job, Losses, MxRule, Quantized, Rounding, Scale, Scaling, Scheme, Shape, half::f16,
};
use numbers_support::{RUNNERS, Run, decode, format, unpack};

/// The presets, and each kind of scale with other elements and blocks.
fn schemes() -> impl Iterator<Item = Scheme> {
    let others = [
        "e5m2/3x5/f32",
        "e4m3fnuz/1x7/pow2",
        "int4/allx1/pow2",
        "e5m2/1x32/floor",
        "e3m2/2x9/ceil",
        "e4m3/1x32/even",
        "e2m1/1x32/rceil",
        "e4m3fn/1x16/nvfp4",
        "e4m3fn/2x8/bf16",
        "int8/1x9/f16+zero",
    ];
    Scheme::PRESETS.iter().map(|preset| preset.1).chain(others.map(|name| name.parse().unwrap()))
}

fn quantize(run: Run, scheme: Scheme, rows: usize, values: &[f32]) -> (Quantized, Losses) {
    let shape = Shape::new(rows as u64, (values.len() / rows) as u64);
    let mut quantized = Quantized::new(scheme, shape).unwrap();
    let losses = run(Job::quantize(values, &mut quantized).unwrap()).unwrap();
    (quantized, losses)
}

fn dequantize(run: Run, quantized: &Quantized) -> Vec<f32> {
    let mut values = vec![0f32; quantized.shape.elements() as usize];
    run(Job::dequantize(quantized, &mut values).unwrap()).unwrap();
    values
}

fn codes(quantized: &Quantized) -> Vec<u64> {
    unpack(quantized.scheme.element, &quantized.codes, quantized.shape.elements() as usize)
}

fn scales(run: Run, quantized: &Quantized) -> Vec<f64> {
    let format = quantized.scheme.scale.format();
    decode(run, format, &unpack(format, &quantized.scales, 0))
}

fn ordinary(seed: u64, len: usize) -> Vec<f32> {
    let mut rng = fastrand::Rng::with_seed(seed);
    (0..len).map(|_| rng.f32() - rng.f32()).collect()
}

#[test]
fn finite_input_never_gives_a_nan_code_or_scale() {
    let maxima = [0, 1, 0x7F_FFFF, 0x80_0000, 0x0600_0000, 0x3F80_0000, 0x7F7F_0000, 0x7F7F_FFFF];
    let mut rng = fastrand::Rng::with_seed(4);
    for (scheme, (runner, run)) in schemes().flat_map(|scheme| RUNNERS.map(|run| (scheme, run))) {
        for (top, &rounding) in
            maxima.into_iter().flat_map(|top| Rounding::ALL.iter().map(move |r| (top, r)))
        {
            // Each row has its own largest magnitude, up to the tensor's.
            let mut values = Vec::new();
            for row_top in [top, rng.u32(..=top), top.min(1), 0] {
                let bits = (0..37).map(|at| if at == 5 { row_top } else { rng.u32(..=row_top) });
                values.extend(
                    bits.map(f32::from_bits)
                        .zip([1.0, -1.0].iter().cycle())
                        .map(|(x, sign)| x * sign),
                );
            }
            let (quantized, losses) = quantize(run, scheme.rounding(rounding), 4, &values);
            let case = format!("{runner}, {scheme}, {rounding}, up to {top:#X}");
            assert_eq!(losses.nan, 0, "{case}");
            assert!(
                decode(run, scheme.element, &codes(&quantized)).iter().all(|x| x.is_finite()),
                "{case}"
            );
            let outer = f64::from(quantized.tensor_scale);
            let divisors = quantized.scales_to_f32().unwrap();
            assert!(divisors.iter().all(|&d| (f64::from(d) * outer).is_normal()), "{case}");
            assert!(dequantize(run, &quantized).iter().all(|x| x.is_finite()), "{case}");
        }
    }
}

#[test]
fn a_block_with_nan_or_infinity_is_never_hidden() {
    for (scheme, (runner, run)) in schemes().flat_map(|scheme| RUNNERS.map(|run| (scheme, run))) {
        for special in [f32::NAN, f32::NEG_INFINITY] {
            let mut values = ordinary(5, 24);
            values[9] = special;
            let (quantized, losses) = quantize(run, scheme.block(Block::ROW), 3, &values);
            // NVFP4's outer scale spreads it over the tensor.
            let spoilt = if scheme.scale == Scale::Nvfp4 { 0..24 } else { 8..16 };
            let case = format!("{runner}, {scheme}, {special}");
            assert_eq!(losses.nan, spoilt.len() as u64, "{case}");
            assert!(codes(&quantized)[spoilt.clone()].iter().all(|&code| code == 0), "{case}");
            for (at, value) in dequantize(run, &quantized).into_iter().enumerate() {
                assert_eq!(value.is_nan(), spoilt.contains(&at), "{case}, element {at}");
            }
        }
    }
}

#[test]
fn fake_quantization_is_quantizing_and_dequantizing() {
    let (values, shape) = (ordinary(6, 7 * 131), Shape::new(7, 131));
    for (scheme, (runner, run)) in schemes().flat_map(|scheme| RUNNERS.map(|run| (scheme, run))) {
        let scheme = scheme.rounding(Rounding::Stochastic).seed(3);
        let expected = dequantize(run, &quantize(run, scheme, 7, &values).0);
        let (mut apart, mut in_place) = (vec![0f32; values.len()], values.clone());
        run(Job::fake_quantize(scheme, shape, &values, &mut apart).unwrap()).unwrap();
        run(Job::fake_quantize_in_place(scheme, shape, &mut in_place).unwrap()).unwrap();
        assert!(apart == expected && in_place == expected, "{runner}, {scheme}");
        let worst = values.iter().zip(&expected).map(|(x, y)| (x - y).abs()).fold(0.0, f32::max);
        assert!(worst > 0.0 && worst <= 0.5, "{runner}, {scheme}: off by {worst}");
    }
}

#[test]
fn stochastic_codes_are_the_same_row_by_row() {
    let values = ordinary(7, 5 * 45);
    for scheme in [Scheme::FP8_ROW, Scheme::MXFP4, Scheme::INT4_GROUP] {
        let scheme = scheme.rounding(Rounding::Stochastic).seed(11);
        for (runner, run) in RUNNERS {
            let rows = (0..).zip(values.chunks(45));
            let apart = rows
                .flat_map(|(n, row)| codes(&quantize(run, scheme.first_index(n * 45), 1, row).0));
            let whole = codes(&quantize(run, scheme, 5, &values).0);
            assert_eq!(apart.collect::<Vec<_>>(), whole, "{runner}, {scheme}");
            assert_ne!(
                codes(&quantize(run, scheme.seed(12), 5, &values).0),
                whole,
                "{runner}, {scheme}"
            );
        }
    }
}

#[test]
fn each_mx_rule_steps_where_it_should() {
    // For e2m1, the last amax under 8 whose scale is still 2^0.
    let rules = [
        (MxRule::Floor, 8f32.next_down()),
        (MxRule::Ceil, 4.0),
        (MxRule::Even, 7f32.next_down()),
        (MxRule::Rceil, 6.0),
    ];
    for ((runner, run), (rule, last)) in
        RUNNERS.into_iter().flat_map(|run| rules.map(|rule| (run, rule)))
    {
        let scheme = Scheme::MXFP4.scale(Scale::E8m0(Some(rule)));
        let (quantized, _) = quantize(run, scheme, 3, &[last, -last.next_up(), 0.0]);
        assert_eq!(quantized.scales, [127, 128, 0], "{runner}, {rule:?}");
    }
    assert_eq!(Scheme::MXFP8.mx_rule(), Some(MxRule::Rceil));
    assert_eq!(Scheme::MXFP6.mx_rule(), Some(MxRule::Even));
}

#[test]
fn a_zero_block_has_scale_one_and_a_tiny_one_a_normal_scale() {
    for (runner, run) in RUNNERS {
        let (rows, _) = quantize(run, Scheme::FP8_ROW, 2, &[0.0, 1e-44]);
        assert_eq!(scales(run, &rows), [1.0, 2f64.powi(-126)], "{runner}");
        let (zeros, _) = quantize(run, Scheme::NVFP4, 1, &[0.0]);
        assert_eq!((scales(run, &zeros), zeros.tensor_scale), (vec![1.0], 1.0), "{runner}");
        let (tiny, _) = quantize(run, Scheme::NVFP4, 1, &[1e-44]);
        assert_eq!((tiny.scales[0], tiny.tensor_scale), (1, 2f32.powi(-117)), "{runner}");
    }
}

#[test]
fn supplied_scales_divide_truly_and_are_left_alone() {
    let values =
        [0x4004_8217, 0x3FCD_9B95, 0x3F80_0000, 0x3F80_0000, 0x7FC0_0000].map(f32::from_bits);
    let given = [0x3FF9_6D58u32, 0x3FC1_835F, 0, 0xBF80_0000, 0x3F80_0000];
    for (runner, run) in RUNNERS {
        let scheme = Scheme::FP8_ROW.scaling(Scaling::Supplied);
        let mut quantized = Quantized::new(scheme, Shape::new(5, 1)).unwrap();
        quantized.scales = bytemuck::cast_slice(&given).to_vec();
        let losses = run(Job::quantize(&values, &mut quantized).unwrap()).unwrap();
        assert_eq!(quantized.codes, [0x38, 0x38, 0x7F, 0x7F, 0x7F], "{runner}");
        assert_eq!(quantized.scales, bytemuck::cast_slice::<_, u8>(&given), "{runner}");
        assert_eq!(losses, Losses { nan: 3, ..Losses::default() }, "{runner}");
    }
}

#[test]
fn a_given_amax_clamps_and_integers_stay_symmetric() {
    let values = [-1000.0, 1000.0, -7.4, 0.1, f32::NAN, f32::INFINITY];
    for (runner, run) in RUNNERS {
        let scheme = Scheme::INT4_GROUP.scaling(Scaling::Amax(7.0));
        let (quantized, losses) = quantize(run, scheme, 1, &values);
        assert_eq!(dequantize(run, &quantized), [-7.0, 7.0, -7.0, 0.0, 0.0, 7.0], "{runner}");
        assert_eq!(
            losses,
            Losses { overflowed: 3, became_zero: 1, nan: 1, undefined: 0 },
            "{runner}"
        );
    }
}

#[test]
fn dequantizing_never_overflows_to_infinity() {
    for (runner, run) in RUNNERS {
        let (quantized, _) = quantize(run, Scheme::MXFP8, 1, &[65504.0, -65504.0, 1024.0]);
        assert_eq!(dequantize(run, &quantized)[0], 65536.0, "{runner}");
        let mut halves = [f16::ZERO; 3];
        let losses = run(Job::dequantize(&quantized, &mut halves).unwrap()).unwrap();
        assert_eq!(
            (halves, losses.overflowed),
            ([f16::MAX, f16::MIN, f16::from_f32(1024.0)], 2),
            "{runner}"
        );
    }
}

#[test]
fn codes_pack_across_rows_and_edge_blocks_are_short() {
    let scheme = Scheme::new(format("e2m1"), Block::new(2, 2), Scale::F32);
    let values = [6.0, 3.0, 12.0, -6.0, 0.5, 1.0, 24.0, 2.0, -3.0];
    for (runner, run) in RUNNERS {
        let (quantized, _) = quantize(run, scheme, 3, &values);
        assert_eq!(scales(run, &quantized), [1.0, 2.0, 4.0, 0.5], "{runner}");
        assert_eq!(quantized.codes, [0x57, 0xF7, 0x11, 0x17, 0x0F], "{runner}");
    }
}

#[test]
fn integers_under_16_bit_scales_use_their_whole_range() {
    // The scale is 15 / 7.5. The tie at -7.5 goes to -8, and the one at 7.5 is clamped.
    for (runner, run) in RUNNERS {
        let (quantized, losses) = quantize(run, Scheme::W4A16, 1, &[-15.0, 15.0, 3.0, 0.9]);
        assert_eq!(quantized.scales, [0x00, 0x40], "{runner}");
        assert_eq!(dequantize(run, &quantized), [-16.0, 14.0, 4.0, 0.0], "{runner}");
        assert_eq!((losses.overflowed, losses.became_zero), (1, 1), "{runner}");
    }
}

#[test]
fn a_zero_point_fits_the_codes_to_the_range_and_keeps_zero_exact() {
    let values = [[-1.5, 6.0, 0.0, 2.2], [1.0, 30.0, 7.0, 2.0], [-3.75, -1.0, -0.3, -2.0]];
    for (runner, run) in RUNNERS {
        let (quantized, losses) = quantize(run, Scheme::W4A16_ASYM, 3, values.as_flattened());
        assert_eq!(quantized.scales_to_f32().unwrap(), [0.5, 2.0, 0.25], "{runner}");
        assert_eq!(quantized.zero_points().unwrap(), [-5, -8, 7], "{runner}");
        assert_eq!(quantized.scales[..4], [0x00, 0x3F, 0xFB, 0xFF], "{runner}");
        let back = [[-1.5, 6.0, 0.0, 2.0], [0.0, 30.0, 8.0, 2.0], [-3.75, -1.0, -0.25, -2.0]];
        assert_eq!(dequantize(run, &quantized), back.as_flattened(), "{runner}");
        assert_eq!(losses.overflowed, 0, "{runner}");
    }
}

#[test]
fn zero_points_and_the_search_are_refused_where_they_do_not_fit() {
    for (scheme, shape, why) in [
        (Scheme::W4A16_ASYM.block(Block::new(2, 4)), Shape::new(2, 4), "blocks of one row"),
        (Scheme::W4A16_ASYM.block(Block::ROW), Shape::new(1, 40_000), "up to 32768"),
        (Scheme::W4A16_ASYM.element(format("e2m1")), Shape::new(1, 4), "need int8 or int4"),
        (Scheme::MXFP4.search(true), Shape::new(1, 4), "only nvfp4"),
    ] {
        let mut values = vec![1f32; shape.elements() as usize];
        let refusal = narrowcast::fake_quantize_in_place(scheme, shape, &mut values).unwrap_err();
        assert!(refusal.to_string().contains(why), "{refusal}");
    }
}

#[test]
fn the_search_finds_the_scale_that_trying_each_one_finds() {
    // Blocks shrink by steps, until their scales are subnormal.
    let values: Vec<_> = ordinary(8, 16 * 300)
        .iter()
        .enumerate()
        .map(|(at, x)| x * 0.96f32.powi(at as i32 / 16))
        .collect();
    let errors = |run, quantized: &Quantized| -> Vec<f64> {
        let squares: Vec<_> = dequantize(run, quantized)
            .iter()
            .zip(&values)
            .map(|(y, x)| f64::from(y - x).powi(2))
            .collect();
        squares.chunks(16).map(|block| block.iter().sum()).collect()
    };
    for (runner, run) in RUNNERS {
        let plain = quantize(run, Scheme::NVFP4, 300, &values).0;
        let mut least = errors(run, &plain);
        for change in -2..=6 {
            let mut tried =
                Quantized { scheme: Scheme::NVFP4.scaling(Scaling::Supplied), ..plain.clone() };
            tried
                .scales
                .iter_mut()
                .for_each(|code| *code = code.saturating_add_signed(change).clamp(1, 0x7E));
            run(Job::quantize(&values, &mut tried).unwrap()).unwrap();
            least
                .iter_mut()
                .zip(errors(run, &tried))
                .for_each(|(least, error)| *least = least.min(error));
        }
        let searched = quantize(run, Scheme::NVFP4.search(true), 300, &values).0;
        assert_ne!(searched.scales, plain.scales, "{runner}");
        // The search measures on a grid, so it may take either of two that are nearly equal.
        for (block, (found, least)) in errors(run, &searched).into_iter().zip(least).enumerate() {
            assert!(found <= 1.03 * least, "{runner}, block {block}: {found} for {least}");
        }
    }
}
