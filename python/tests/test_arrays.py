"""Every kind of input and output, and each refusal."""

import dataclasses
import doctest
import tracemalloc
from pathlib import Path

import ml_dtypes
import narrowcast
import numpy as np
import pytest
import torch

X = np.random.default_rng(1).standard_normal((6, 10), np.float32)
READ_ONLY = X.copy()
READ_ONLY.flags.writeable = False
UNALIGNED = np.frombuffer(b"\0" + X.tobytes(), np.float32, offset=1)


@pytest.mark.parametrize("to", [ml_dtypes.bfloat16, ml_dtypes.float6_e2m3fn])
@pytest.mark.parametrize(
    "x",
    [
        X[::2, ::-3],
        X.T,
        X.astype(">f4"),
        READ_ONLY,
        UNALIGNED,
        X[0, 0, ...],
        X[:0],
        np.broadcast_to(X[0], (3, 10)),
    ],
)
def test_any_layout_gives_the_same_values(x, to):
    got, expected = narrowcast.convert(x, to), x.astype(np.float32).astype(to)
    assert (type(got), got.shape, got.tobytes()) == (np.ndarray, x.shape, expected.tobytes())
    assert np.array_equal(
        narrowcast.fake_quantize(x, "mxfp4"),
        narrowcast.fake_quantize(x.astype(np.float32, order="C"), "mxfp4"),
    )


@pytest.mark.parametrize(
    "view",
    [
        lambda t: t.T,
        lambda t: t[1:2, 3],
        lambda t: t[2, 2],
        lambda t: t[:0],
        lambda t: t.requires_grad_(),
        lambda t: (t * 1j).conj().imag,
    ],
)
def test_any_tensor_gives_the_same_values(view):
    x = view(torch.from_numpy(X.copy()))
    assert torch.equal(narrowcast.convert(x, "bf16"), x.bfloat16())


def test_numbers_and_lists_are_rounded_once():
    # Through float32, this would land on a tie and go down.
    got = narrowcast.convert(1 + 2**-8 + 2**-40, "bf16")
    assert (type(got), float(got)) == (ml_dtypes.bfloat16, 1 + 2**-7)
    assert narrowcast.round_trip([[17, True], [-300, 0]], "e4m3fn").tolist() == [[16, 1], [-288, 0]]
    fake = narrowcast.fake_quantize([6.0, 0.7], "mxfp4")
    assert (fake.dtype, fake.tolist()) == (np.float64, [6.0, 0.5])
    assert narrowcast.dequantize(narrowcast.quantize([127, -3], "int8-row")).tolist() == [127, -3]


def test_a_format_with_no_dtype_travels_as_codes():
    codes = narrowcast.convert([1.0, -3.0], "custom:e6m5")
    assert (codes.dtype, codes.tolist()) == (np.uint16, [31 << 5, 1 << 11 | 32 << 5 | 16])
    assert narrowcast.convert(codes, "f32", source="custom:e6m5").tolist() == [1, -3]
    codes = narrowcast.convert(torch.tensor([6.0, -0.5, 1.0]), "e2m1")
    assert (codes.dtype, codes.tolist()) == (torch.uint8, [7, 9, 2])
    assert narrowcast.convert(codes, "f32", source="e2m1").tolist() == [6, -0.5, 1]


def test_int4_keeps_its_sign_in_torch():
    x = torch.tensor([[-7.0, -1.0, 3.0, 7.0]])
    q = narrowcast.quantize(x, "int4-group")
    assert torch.equal(q.codes * q.scales, x) and torch.equal(narrowcast.dequantize(q), x)
    assert torch.equal(narrowcast.convert(narrowcast.convert(x, "int4"), "f32", source="int4"), x)


def test_integers_do_not_wrap_on_their_way_back():
    assert narrowcast.round_trip(np.array([255, 250], np.uint8), "e5m2").tolist() == [255, 255]


def test_what_float32_loses_is_counted_once():
    losses = narrowcast.Losses()
    narrowcast.fake_quantize([[1e-60, 1.0], [np.nan, 1.0]], "fp8-row", losses=losses)
    assert losses == narrowcast.Losses(overflowed=0, became_zero=1, nan=2)


def test_torch_knows_what_has_happened_to_its_tensors():
    weight, x, saved = torch.ones(2, requires_grad=True), torch.zeros(2), torch.ones(2)
    loss = (weight * saved).sum()
    narrowcast.round_trip(x, "bf16", out=saved)
    with pytest.raises(RuntimeError, match="inplace"):
        loss.backward()
    assert x.resize_(100).numel() == 100


def test_contiguous_input_is_not_copied():
    x, out = np.ones(1 << 20, np.float32), np.empty(1 << 20, np.float16)
    tracemalloc.start()
    assert narrowcast.convert(x, "fp16", out=out) is out
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100_000 and (out == 1).all()


def test_out_takes_every_verbs_result():
    x, out = X.astype(np.float64), np.empty(X.shape)
    assert narrowcast.fake_quantize(x, "nvfp4", out=out) is out
    tensor = torch.empty(X.shape)
    assert narrowcast.dequantize(narrowcast.quantize(X, "nvfp4"), out=tensor) is tensor
    assert np.array_equal(tensor.numpy(), out)


def test_a_long_cast_has_one_stream_of_random_bits_and_counts_every_loss():
    x, losses = np.full((1 << 25) + 4096, 1.06, np.float16), narrowcast.Losses()
    x[[0, -1, -2, -3]] = 1e4, 1e4, 6e-8, np.nan
    codes = narrowcast.convert(x, "e4m3fn", rounding="stochastic", seed=1, losses=losses).view("u1")
    assert losses == narrowcast.Losses(overflowed=2, became_zero=1, nan=1)
    assert not np.array_equal(codes[1:4000], codes[(1 << 25) + 1 :][:3999])
    assert not np.array_equal(
        codes[:4000],
        narrowcast.convert(x[:4000], "e4m3fn", rounding="stochastic", seed=2).view("u1"),
    )
    with pytest.raises(ValueError, match=f"element {x.size - 3}, NaN"):
        narrowcast.convert(x, "e2m1")


def test_the_search_lowers_the_error():
    plain, searched = (
        np.square(narrowcast.fake_quantize(X, "nvfp4", search=it) - X).sum() for it in (False, True)
    )
    assert searched < 0.9 * plain


def test_the_gpu_gives_the_cpus_bits():
    for call in [
        lambda device: narrowcast.convert(X, "e2m1", rounding="stochastic", device=device),
        lambda device: narrowcast.dequantize(
            narrowcast.quantize(X, "w4a16-asym", device=device), device=device
        ),
    ]:
        assert call("gpu").tobytes() == call("cpu").tobytes()


Q = narrowcast.quantize(X, "mxfp8")
T = torch.zeros(8)


@pytest.mark.parametrize(
    ("call", "kind", "words"),
    [
        (lambda: narrowcast.convert(X, "bf17"), ValueError, "did you mean"),
        (
            lambda: narrowcast.convert(X, "bf16", rounding="up_a_bit"),
            ValueError,
            "unknown rounding",
        ),
        (lambda: narrowcast.convert(X, "mxfp4"), ValueError, "use quantize"),
        (lambda: narrowcast.quantize(X, "bf16"), ValueError, "use convert"),
        (lambda: narrowcast.quantize(X, "mxfp4", search=True), ValueError, "only nvfp4"),
        (lambda: narrowcast.convert(X, None), TypeError, "give a format"),
        (lambda: narrowcast.convert(["a"], "bf16"), TypeError, "no format for the dtype"),
        (lambda: narrowcast.convert(np.ma.array([1.0]), "bf16"), TypeError, "mask"),
        (lambda: narrowcast.convert(X, "f32", source="e4m3fn"), TypeError, "uint8"),
        (lambda: narrowcast.convert(T.to("meta"), "bf16"), ValueError, r"x\.cpu\(\)"),
        (lambda: narrowcast.convert(T.to_sparse(), "bf16"), TypeError, "sparse"),
        (
            lambda: narrowcast.convert(X, "bf16", device="no such card"),
            RuntimeError,
            "no such card",
        ),
        (lambda: narrowcast.round_trip(X, "bf16", out=X), ValueError, "overlaps"),
        (lambda: narrowcast.round_trip(X[0, ::2], "bf16", out=X[0, 4:9]), ValueError, "overlaps"),
        (lambda: narrowcast.round_trip(T[:4], "bf16", out=T[2:6]), ValueError, "overlaps"),
        (lambda: narrowcast.round_trip(X, "bf16", out=X[1:].copy()), ValueError, "shape"),
        (lambda: narrowcast.round_trip(X, "bf16", out=READ_ONLY), ValueError, "writable"),
        (lambda: narrowcast.round_trip(X, "bf16", out=X.copy("F")), ValueError, "contiguous"),
        (lambda: narrowcast.convert(X, "bf16", out=X.astype("f2")), TypeError, "dtype"),
        (
            lambda: narrowcast.dequantize(dataclasses.replace(Q, scales=Q.scales.T)),
            ValueError,
            "shape",
        ),
        (lambda: narrowcast.dequantize(dataclasses.replace(Q, scheme="mxfp4")), TypeError, "codes"),
        (lambda: narrowcast.dequantize(dataclasses.replace(Q, tensor_scale=2)), ValueError, "be 1"),
        (lambda: narrowcast.convert(np.uint8([0x21]), "f32", source="e2m1"), ValueError, "packed"),
        (lambda: narrowcast.finfo("int8"), ValueError, "not a float"),
    ],
)
def test_a_mistake_raises_a_fitting_error(call, kind, words):
    with pytest.raises(kind, match=words):
        call()


def test_the_docstrings_example():
    assert doctest.testmod(narrowcast)[:2] == (0, 2)


@pytest.mark.parametrize("page", ["README.md", "docs/python.md"])
def test_the_manuals_example_runs(page):
    text = (Path(__file__).parents[2] / page).read_text()
    exec(text.split("```python\n")[1].split("```")[0], {})  # noqa: S102
