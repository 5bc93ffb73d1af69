"""The same operations in numpy, ml_dtypes, PyTorch and torchao, and their timing.

Wherever a peer can write into memory that is already there, it does, as narrowcast does.
"""

import functools
import statistics
import time
from collections.abc import Callable, Iterator
from typing import Any

import torch
from cases import SCHEMES, Case, Shape

Call = Callable[[], object]
Tensors = tuple[torch.Tensor, ...]

# For each scheme with float32 scales: its element, and its block, where 0 spans an axis.
PLAIN = {
    "fp8-tensor": (torch.float8_e4m3fn, 448, (0, 0)),
    "fp8-row": (torch.float8_e4m3fn, 448, (1, 0)),
    "fp8-group": (torch.float8_e4m3fn, 448, (1, 128)),
    "fp8-block": (torch.float8_e4m3fn, 448, (128, 128)),
    "int8-tensor": (torch.int8, 127, (0, 0)),
    "int8-row": (torch.int8, 127, (1, 0)),
    "int4-group": (torch.int8, 7, (1, 128)),
}


def median_seconds(call: Call, budget: float, wait: Call = lambda: None) -> float:
    """The median time of one warm call. `wait` returns once the device has finished."""

    def turn(calls: int) -> float:
        start = time.perf_counter()
        for _ in range(calls):
            call()
        wait()
        return time.perf_counter() - start

    turn(1)
    calls = 1
    while turn(calls) < 0.002:
        calls *= 2
    samples: list[float] = []
    while len(samples) < 3 or sum(samples) < budget:
        samples.append(turn(calls))
    return statistics.median(samples) / calls


@functools.lru_cache(maxsize=1)
def normal(shape: Shape, device: str) -> torch.Tensor:
    return torch.randn(shape, device=device, generator=torch.Generator(device).manual_seed(0))


def numpy_peer(case: Case) -> Iterator[tuple[str, Call]]:
    """numpy, or ml_dtypes for the formats that it adds. It keeps one element to a byte."""
    import ml_dtypes
    import numpy as np

    names = [case.source, case.target]
    if any(name in SCHEMES for name in names):
        return
    source, target = (np.dtype(getattr(ml_dtypes, name, name)) for name in names)
    scale = 30 if "int" in case.source else 1
    values = (normal(case.shape, "cpu").numpy() * scale).astype(source)
    codes, back = np.zeros(case.shape, target), np.zeros(case.shape, source)

    def call() -> None:
        np.copyto(codes, values, casting="unsafe")
        if case.round_trip:
            np.copyto(back, codes, casting="unsafe")

    yield "ml_dtypes" if any(hasattr(ml_dtypes, name) for name in names) else "numpy", call


Codec = tuple[Callable[[torch.Tensor], Tensors], Callable[..., torch.Tensor]]


def plain_codec(scheme: str, shape: Shape, dtype: torch.dtype) -> Codec | None:
    element, largest, block = PLAIN[scheme]
    (rows, columns), is_int4 = shape, largest == 7
    high, wide = (min(extent or whole, whole) for extent, whole in zip(block, shape, strict=True))
    if rows % high or columns % wide:
        return None

    def encode(values: torch.Tensor) -> Tensors:
        blocks = values.view(rows // high, high, columns // wide, wide)
        scales = (blocks.abs().amax((1, 3), keepdim=True).float() / largest).clamp(min=2.0**-126)
        quotients = (blocks.float() / scales).clamp(-largest, largest)
        codes = (quotients if element.is_floating_point else quotients.round()).to(element)
        return (codes[..., ::2] & 15 | codes[..., 1::2] << 4 if is_int4 else codes), scales

    def decode(codes: torch.Tensor, scales: torch.Tensor) -> torch.Tensor:
        if is_int4:
            codes = torch.stack([codes << 4 >> 4, codes >> 4], -1).flatten(-2)
        return (codes.float() * scales).to(dtype).view(shape)

    return encode, decode


def torchao_codec(scheme: str, shape: Shape, dtype: torch.dtype) -> Codec | None:
    try:
        from torchao.prototype.mx_formats import mx_tensor as mx
        from torchao.prototype.mx_formats import nvfp4_tensor as nv
    except ImportError:
        return None
    if shape[1] % 32:
        return None
    if scheme == "nvfp4":

        def encode(values: torch.Tensor) -> Tensors:
            outer = nv.per_tensor_amax_to_scale(values.abs().amax())
            return (*nv.nvfp4_quantize(values, 16, outer), outer)

        def decode(scales: torch.Tensor, codes: torch.Tensor, outer: torch.Tensor) -> Any:
            return nv.NVFP4Tensor(codes, scales, 16, dtype, outer).dequantize(dtype)

        return encode, decode
    elements = {"mxfp8": torch.float8_e4m3fn, "mxfp6": "fp6_e2m3", "mxfp4": torch.float4_e2m1fn_x2}
    element = elements[scheme]
    return (
        lambda values: mx.to_mx(values, element, 32),
        lambda scales, codes: mx.to_dtype(codes, scales, element, 32, dtype),
    )


def torch_function(case: Case, device: str) -> tuple[Callable[..., Tensors], Tensors] | None:
    """The case as a function of tensors, with its arguments."""
    scheme = next((name for name in [case.source, case.target] if name in SCHEMES), None)
    dtype = getattr(torch, case.target if case.source == scheme else case.source, None)
    if dtype is None:
        return None
    values = (normal(case.shape, device) * (30 if "int" in str(dtype) else 1)).to(dtype)
    codec: Codec | None = None
    if scheme:
        codec = (plain_codec if scheme in PLAIN else torchao_codec)(scheme, case.shape, dtype)
    elif target := getattr(torch, case.target, None):
        codec = (lambda values: (values.to(target),)), (lambda codes: codes.to(dtype))
    if codec is None:
        return None
    encode, decode = codec
    if case.source == scheme:
        return (lambda *parts: (decode(*parts),)), encode(values)
    return (lambda values: (decode(*encode(values)),)) if case.round_trip else encode, (values,)


def torch_peers(case: Case, device: str, compiled: bool) -> Iterator[tuple[str, Call]]:
    """PyTorch or torchao, eager and then compiled."""
    if (found := torch_function(case, device)) is None:
        return
    function, arguments = found
    outputs = [torch.zeros_like(output) for output in function(*arguments)]
    names = {case.source, case.target}
    name = "torchao" if names & (set(SCHEMES) - set(PLAIN)) else "PyTorch"
    is_cast = not names & set(SCHEMES) and not case.round_trip
    yield (
        name,
        (lambda: outputs[0].copy_(arguments[0])) if is_cast else lambda: function(*arguments),
    )
    if not compiled or any(tensor.is_complex() for tensor in [*arguments, *outputs]):
        return

    def into(outputs: list[torch.Tensor], *arguments: torch.Tensor) -> None:
        for output, result in zip(outputs, function(*arguments), strict=True):
            output.copy_(result)

    torch.compiler.reset()
    # Left to itself, the compiler drops a cast that is followed by its inverse.
    fused = torch.compile(into, dynamic=False, options={"emulate_precision_casts": case.round_trip})
    yield f"{name} compiled", lambda: fused(outputs, *arguments)


def torch_trips(case: Case, device: str) -> Iterator[tuple[str, Call]]:
    """PyTorch's trip to the device and back, from ordinary memory and from pinned memory."""
    if (found := torch_function(case, device)) is None:
        return
    function, arguments = found

    def trip(inputs: list[torch.Tensor], outputs: list[torch.Tensor], pinned: bool) -> None:
        results = function(*(tensor.to(device, non_blocking=pinned) for tensor in inputs))
        for output, result in zip(outputs, results, strict=True):
            output.copy_(result, non_blocking=pinned)
        if pinned:
            torch.cuda.synchronize()

    inputs, outputs = ([it.cpu() for it in side] for side in [arguments, function(*arguments)])
    yield "PyTorch", functools.partial(trip, inputs, outputs, False)
    # Only CUDA pins memory.
    if device == "cuda":
        inputs, outputs = ([it.pin_memory() for it in side] for side in [inputs, outputs])
        yield "PyTorch pinned", functools.partial(trip, inputs, outputs, True)


def has_peers(case: Case) -> bool:
    """Peers round to nearest even, but toward zero on the way to an integer. They take no options."""
    return (case.rounding == "nearest_even" or case.kind == "wide") and not case.options
