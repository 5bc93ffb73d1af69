//! Operations and their parts as values: text, serde, hashing and accessors.

use std::collections::HashSet;
use std::fmt::{Debug, Display};
use std::hash::Hash;
use std::str::FromStr;

use fastrand::Rng;
use narrowcast::{
    Block, Cast, Error, FloatFormat, Format, Operation, Orientation, Overflow, Quantized, Result,
    Rounding, ScaleLayout, Scaling, Scheme, Shape, Specials, Target, Verb, View,
};

fn pick<T: Copy>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())]
}

fn number(random: &mut Rng) -> u64 {
    let (small, any) = (random.u64(..300), random.u64(..));
    pick(random, &[0, 0, small, any, u64::MAX])
}

fn format(random: &mut Rng) -> Format {
    let specials = pick(random, &[Specials::Ieee, Specials::Fn, Specials::Fnuz, Specials::None]);
    let bias = random.bool().then(|| random.i32(-3..20));
    let custom = FloatFormat::new(random.u32(1..7), random.u32(..6), specials, bias).ok();
    let nan = (random.u64(..256), random.u64(..256));
    let custom = custom.map(|float| float.with_nan_codes(nan.0, nan.1).unwrap_or(float));
    custom.filter(|_| random.bool()).map_or_else(|| pick(random, Format::ALL), Format::from)
}

fn cast(random: &mut Rng) -> Cast {
    let mut cast = Cast::to(format(random)).rounding(pick(random, Rounding::ALL));
    cast.overflow = random.bool().then(|| pick(random, Overflow::ALL));
    cast.seed(number(random)).first_index(number(random))
}

fn scheme(random: &mut Rng) -> Scheme {
    let preset = pick(random, Scheme::PRESETS).1;
    let scale = pick(
        random,
        &[
            "f32",
            "pow2",
            "e8m0",
            "floor",
            "ceil",
            "even",
            "rceil",
            "nvfp4",
            "bf16",
            "f16",
            "bf16+zero",
            "f16+zero",
        ],
    );
    let block = Block::new(number(random).max(1), number(random).max(1));
    let custom = Scheme::new(format(random), block, scale.parse().unwrap());
    let any = f32::from_bits(random.u32(..));
    let amax = pick(random, &[any, any, 0.0, -0.0, f32::INFINITY, f32::NAN, f32::from_bits(!6)]);
    let scalings = [Scaling::Dynamic, Scaling::Delayed, Scaling::Supplied, Scaling::Amax(amax)];
    let scheme = if custom.check().is_ok() { custom } else { preset };
    let scheme = scheme.scaling(pick(random, &scalings)).rounding(pick(random, Rounding::ALL));
    scheme
        .search(scheme.can_search() && random.bool())
        .seed(number(random))
        .first_index(number(random))
}

fn view(random: &mut Rng) -> View {
    let view = View::at(number(random));
    if random.bool() { view.row_stride(number(random)) } else { view }
}

fn operation(random: &mut Rng) -> Operation {
    let (values, shape) = (format(random), Shape::new(number(random), number(random)));
    let dense = match random.u8(..5) {
        0 => Operation::convert(cast(random), values, shape.columns),
        1 => Operation::round_trip(cast(random), values, 0).with_shape(shape),
        2 => Operation::quantize(scheme(random), values, shape),
        3 => Operation::dequantize(scheme(random), values, shape),
        _ => Operation::fake_quantize(scheme(random), values, shape),
    };
    let scales = if random.bool() { ScaleLayout::Tiled } else { ScaleLayout::Rows(view(random)) };
    let laid_out = dense.input_view(view(random)).output_view(view(random)).scale_layout(scales);
    let laid_out = laid_out.orientation(pick(random, Orientation::ALL));
    pick(random, &[dense, laid_out, laid_out])
}

fn survives_text<T: Copy + Debug + Display + FromStr<Err = Error> + Eq + Hash>(value: T) {
    let back: T = value.to_string().parse().unwrap_or_else(|error| panic!("{value}: {error}"));
    assert_eq!(back, value);
    assert!(HashSet::from([value]).contains(&back), "{value}");
}

macro_rules! survive {
    ($($value:expr),*) => {$(
        survives_text($value);
        #[cfg(feature = "serde")]
        {
            let json = serde_json::to_value($value).unwrap();
            assert_eq!(json, $value.to_string());
            assert!($value.eq(&serde_json::from_value(json).unwrap()));
        }
    )*};
}

#[test]
fn every_operation_and_part_comes_back_whole() {
    let mut random = Rng::with_seed(14);
    for _ in 0..2000 {
        let operation = operation(&mut random);
        let layout = operation.layout();
        survive!(operation, operation.verb(), operation.input_format(), operation.input_shape());
        survive!(layout, layout.input, layout.scales, layout.orientation);
        if let Some(cast) = operation.cast() {
            survive!(cast, cast.rounding, cast.policy());
        }
        if let Some(scheme) = operation.scheme() {
            survive!(scheme, scheme.block, scheme.scale, scheme.scaling);
        }
    }
}

#[test]
fn stored_text_keeps_its_meaning() -> Result<()> {
    let scheme = Scheme::NVFP4.scaling(Scaling::Amax(3.5)).rounding(Rounding::Stochastic).seed(7);
    let operation = Operation::quantize(scheme, Format::BFLOAT16, Shape::new(2, 64))
        .input_view(View::at(512).row_stride(1536))
        .scale_layout(ScaleLayout::Tiled)
        .orientation(Orientation::Transposed);
    let text = "quantize nvfp4 scaling=amax:3.5 rounding=stochastic seed=7 from=bfloat16 \
                shape=2x64 input=512:1536 scales=tiled orientation=transposed";
    assert_eq!((operation.to_string().as_str(), text.parse()?), (text, operation));
    assert_eq!(
        (operation.verb(), operation.cast(), operation.output_shape()),
        (Verb::Quantize(scheme), None, Shape::new(64, 2))
    );
    assert_eq!(
        (scheme.name(), Target::Scheme(scheme).to_string()),
        ("nvfp4".into(), "nvfp4".into())
    );
    assert_eq!("e4m3 / 1x128 / f32".parse::<Scheme>()?, Scheme::FP8_GROUP);
    assert_ne!(Scaling::Amax(0.0), Scaling::Amax(-0.0));
    Ok(())
}

#[test]
fn wrong_text_says_what_is_wrong() {
    for (text, why) in [
        ("", "is not a verb"),
        ("quantise nvfp4", "did you mean quantize?"),
        ("quantize nvfp4 shape=1x1", "from= is missing"),
        ("quantize nvfp4 from=f32 shape=1", "is not a shape"),
        ("quantize nvfp4 from=f32 shape=1x1 sead=1", "did you mean seed?"),
        ("quantize nvfp4 from=f32 shape=1x1 overflow=nan", "unknown setting"),
        ("quantize nvfp4 seed=1 seed=2", "seed is set twice"),
        ("quantize nvfp4 seed=-1", "seed cannot be"),
        ("quantize nvfp4 scaling=amax:", "amax:NUMBER"),
        ("quantize f32/1x1/f32", "cannot be an element"),
        ("convert e4m3 from=f32 shape=1x1 input=1:2:3", "is not a view"),
        ("convert e4m3 from=f32 shape=1x1 tiled", "is not a setting"),
    ] {
        let error = text.parse::<Operation>().unwrap_err().to_string();
        assert!(error.contains(why), "{text}: {error}");
    }
    // The command's own flags would overrule a setting in silence.
    assert!("nvfp4 seed=1".parse::<Target>().is_err());
}

#[test]
fn shapes_come_from_usize_and_scales_read_as_f32() -> Result<()> {
    let shapes: [Shape; 3] = [(6, 32).into(), [2, 3, 32].into(), [3, 2, 32][..].into()];
    assert_eq!(shapes, [Shape::new(6, 32); 3]);
    for (scheme, values, scales) in [
        (Scheme::FP8_ROW, [448f32, 112.0], [1.0, 0.25]),
        (Scheme::MXFP4, [6.0, 24.0], [1.0, 4.0]),
        (Scheme::NVFP4, [6.0, 3.0], [448.0, 224.0]),
    ] {
        let mut quantized = Quantized::new(scheme, (2, 1).into())?;
        narrowcast::quantize(&values, &mut quantized)?;
        assert_eq!(quantized.scales_to_f32()?, scales, "{scheme}");
        quantized.scales.pop();
        assert!(quantized.scales_to_f32().unwrap_err().to_string().contains("the scales"));
    }
    Ok(())
}
