"""The same bits as ml_dtypes, gfloat, PyTorch and torchao."""

import gfloat
import gfloat.formats
import ml_dtypes
import narrowcast
import numpy as np
import pytest
import torch
from torchao.prototype.mx_formats.config import ScaleCalculationMode
from torchao.prototype.mx_formats.constants import DTYPE_FP6_E2M3
from torchao.prototype.mx_formats.mx_tensor import to_dtype, to_mx

SMALL = [
    name
    for name in narrowcast.FORMATS
    if name.startswith(("bfloat", "float8", "float6_", "float4"))
]
SIGNED = [name for name in SMALL if "e8m0" not in name]


def boundaries():
    """Each float32 with 17 leading bits, and its two neighbours. Every tie of these formats is one."""
    tops = np.arange(1 << 17, dtype=np.uint32) << 15
    values = np.concatenate([tops - 1, tops, tops + 1]).view(np.float32)
    return values[~np.isnan(values)]


def assert_same(ours, theirs):
    """NaN has several codes, so any NaN equals any other."""
    assert ours.dtype == theirs.dtype
    is_nan = np.isnan(theirs)
    codes = f"u{ours.itemsize}"
    assert np.array_equal(np.isnan(ours), is_nan)
    assert np.array_equal(ours.view(codes)[~is_nan], theirs.view(codes)[~is_nan])


@pytest.mark.parametrize("name", SIGNED)
def test_narrowing_equals_ml_dtypes(name):
    x, dtype = boundaries(), getattr(ml_dtypes, name)
    overflow = "ieee" if narrowcast.finfo(name).has_infinity else "nan"
    with np.errstate(all="ignore"):
        assert_same(narrowcast.convert(x, dtype, overflow=overflow), x.astype(dtype))


@pytest.mark.parametrize("name", [*SMALL, "int4"])
def test_widening_every_code_equals_ml_dtypes(name):
    dtype = np.dtype(getattr(ml_dtypes, name))
    bits = 4 if name == "int4" else narrowcast.finfo(name).bits
    codes = np.arange(1 << bits, dtype=f"u{dtype.itemsize}").view(dtype)
    with np.errstate(all="ignore"):
        assert_same(narrowcast.convert(codes, "float32"), codes.astype(np.float32))


def test_int4_equals_ml_dtypes():
    x = np.arange(-8, 8, dtype=np.int8)
    assert narrowcast.convert(x, "int4").tobytes() == x.astype(ml_dtypes.int4).tobytes()


@pytest.mark.parametrize("name", SMALL)
def test_finfo_equals_ml_dtypes(name):
    ours, theirs = narrowcast.finfo(name), ml_dtypes.finfo(getattr(ml_dtypes, name))
    for field in [
        "bits",
        "nexp",
        "nmant",
        "eps",
        "max",
        "min",
        "smallest_normal",
        "smallest_subnormal",
    ]:
        assert getattr(ours, field) == float(getattr(theirs, field)), field


def test_ulp_equals_numpys_spacing():
    x = np.arange(0x7BFF, dtype=np.uint16).view(np.float16)
    assert np.array_equal(narrowcast.ulp(-x, "fp16"), np.spacing(x))
    assert narrowcast.ulp(2**60 - 1, "bf16") == 2.0**52


@pytest.mark.parametrize(
    ("rounding", "mode"),
    [
        ("nearest_even", "TiesToEven"),
        ("nearest_away", "TiesToAway"),
        ("toward_zero", "TowardZero"),
        ("toward_positive", "TowardPositive"),
        ("toward_negative", "TowardNegative"),
    ],
)
@pytest.mark.parametrize("name", ["e4m3", "e5m2", "e2m3", "e3m2", "e2m1"])
def test_each_mode_equals_gfloat(name, rounding, mode):
    x, info = boundaries().astype(np.float64), getattr(gfloat.formats, f"format_info_ocp_{name}")
    with np.errstate(all="ignore"):
        theirs = gfloat.round_ndarray(info, x, gfloat.RoundMode[mode], sat=True)
    ours = narrowcast.round_trip(
        x, "e4m3fn" if name == "e4m3" else name, rounding=rounding, overflow="clamp"
    )
    assert_same(ours, theirs)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float8_e5m2])
def test_tensors_equal_pytorch(dtype):
    x = torch.from_numpy(boundaries())
    ours = narrowcast.convert(x, dtype)
    assert ours.dtype == dtype
    assert torch.equal(ours.view(torch.uint8), x.to(dtype).view(torch.uint8))
    assert torch.equal(narrowcast.convert(ours, torch.float32), ours.float())


@pytest.mark.parametrize("rule", ["floor", "ceil", "even", "rceil"])
@pytest.mark.parametrize(
    ("element", "kind"),
    [("e4m3fn", torch.float8_e4m3fn), ("e2m3", DTYPE_FP6_E2M3), ("e2m1", torch.float4_e2m1fn_x2)],
)
def test_mx_equals_torchao(element, kind, rule):
    generator = torch.Generator().manual_seed(0)
    x = (
        torch.randn(200, 96, generator=generator) * torch.logspace(-20, 20, 200)[:, None]
    ).bfloat16()
    scales, codes = to_mx(x, kind, 32, ScaleCalculationMode[rule.upper()])
    # torchao packs fp4, and leaves fp6 one to a byte.
    q = narrowcast.quantize(x, f"{element}/1x32/{rule}", packed=element == "e2m1")
    assert torch.equal(q.codes.view(torch.uint8).flatten(), codes.view(torch.uint8).flatten())
    assert torch.equal(q.scales.view(torch.uint8), scales.view(torch.uint8).reshape(200, 3))
    assert torch.equal(narrowcast.dequantize(q), to_dtype(codes, scales, kind, 32, torch.float32))


@pytest.mark.parametrize("scheme", narrowcast.SCHEMES)
def test_the_parts_multiply_out_to_what_dequantizing_gives(scheme):
    x = np.random.default_rng(0).standard_normal((2, 128, 256), np.float32)
    q = narrowcast.quantize(x, scheme)
    assert (q.scheme, q.shape, q.codes.shape) == (scheme, x.shape, x.shape)
    block = np.ones((256 // q.scales.shape[0], 256 // q.scales.shape[1]), np.float32)
    scales = np.kron(q.scales.astype(np.float32) * np.float32(q.tensor_scale), block)
    zeros = 0 if q.zero_points is None else np.kron(q.zero_points, block)
    expected = ((q.codes.astype(np.float32).reshape(256, 256) - zeros) * scales).reshape(x.shape)
    assert np.abs(expected - x).max() < 1.1
    assert_same(narrowcast.dequantize(q), expected)
    assert_same(narrowcast.fake_quantize(x, scheme), expected)
    assert_same(narrowcast.dequantize(narrowcast.quantize(x, scheme, packed=True)), expected)
    assert_same(
        narrowcast.dequantize(narrowcast.quantize(torch.from_numpy(x), scheme)).numpy(), expected
    )
