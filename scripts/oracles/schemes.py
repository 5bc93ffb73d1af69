"""What torchao and PyTorch's float32 arithmetic make of scaled quantization."""

from collections.abc import Iterator

import numpy as np
import torch
from casts import Row
from inputs import SHAPES, load
from layouts import bits, codes_of, digest
from torchao.prototype.mx_formats import kernels
from torchao.prototype.mx_formats.config import ScaleCalculationMode
from torchao.prototype.mx_formats.constants import DTYPE_FP6_E2M3, DTYPE_FP6_E3M2
from torchao.prototype.mx_formats.mx_tensor import to_dtype, to_mx

HEADER = "oracle inputs rows columns scheme codes scales tensor_scale float32 bfloat16"
MX_ELEMENTS = {
    "float8_e4m3fn": torch.float8_e4m3fn,
    "float8_e5m2": torch.float8_e5m2,
    "float6_e2m3fn": DTYPE_FP6_E2M3,
    "float6_e3m2fn": DTYPE_FP6_E3M2,
    "float4_e2m1fn": torch.float4_e2m1fn_x2,
}
LARGEST = {
    "float8_e4m3fn": 448,
    "float8_e5m2": 57344,
    "float8_e4m3fnuz": 240,
    "int8": 127,
    "int4": 7,
}


def _digest(tensor: torch.Tensor, width: int = 8) -> str:
    return digest(tensor.contiguous().view(torch.uint8).numpy(), width)


def _restored(values: torch.Tensor) -> tuple[str, str]:
    return _digest(values), _digest(values.to(torch.bfloat16))


def _maxima(x: torch.Tensor, rows: int, columns: int) -> torch.Tensor:
    return torch.nn.functional.max_pool2d(x.abs()[None], (rows, columns), ceil_mode=True)[0]


def _spread(scales: torch.Tensor, rows: int, columns: int, x: torch.Tensor) -> torch.Tensor:
    spread = scales.repeat_interleave(rows, 0).repeat_interleave(columns, 1)
    return spread[: x.shape[0], : x.shape[1]]


def _mx(x: torch.Tensor, element: str, rule: str) -> Row:
    kind = MX_ELEMENTS[element]
    scales, codes = to_mx(x.to(torch.bfloat16), kind, 32, ScaleCalculationMode[rule.upper()])
    restored = to_dtype(codes, scales, kind, 32, torch.float32)
    # torchao packs fp4 itself, and leaves fp6 one to a byte.
    width = 6 if bits(element) == 6 else 8
    return _digest(codes, width), _digest(scales), 1.0, *_restored(restored)


def _quotients(x: torch.Tensor, element: str, d: torch.Tensor) -> torch.Tensor:
    quotients = (x / d).clamp(-LARGEST[element], LARGEST[element])
    if "int" in element:
        return quotients.round().to(torch.int8)
    return quotients.to(getattr(torch, element))


def _plain(x: torch.Tensor, element: str, block: str, scale: str) -> Row:
    rows, columns = (
        whole if extent == "all" else min(int(extent), whole)
        for extent, whole in zip(block.split("x"), x.shape, strict=True)
    )
    scales = _maxima(x, rows, columns) / torch.tensor([[float(LARGEST[element])]])
    if scale == "pow2":
        scales = scales.double().log2().ceil().exp2().float()
    d = _spread(scales, rows, columns, x)
    codes = _quotients(x, element, d)
    return _digest(codes, bits(element)), _digest(scales), 1.0, *_restored(codes.float() * d)


def _nvfp4(x: torch.Tensor) -> Row:
    outer = x.abs().max() / torch.tensor(448.0 * 6)
    scales = (_maxima(x, 1, 16) / (6 * outer)).clamp(2**-9, 448).to(torch.float8_e4m3fn)
    d = _spread(scales.float() * outer, 1, 16, x)
    codes = kernels.f32_to_f4_unpacked((x / d).clamp(-6, 6))
    restored = kernels.f4_unpacked_to_f32(codes) * d
    return _digest(codes, 4), _digest(scales), outer.item(), *_restored(restored)


def _tells_division_from_a_reciprocal(x: torch.Tensor) -> bool:
    d = _maxima(x, 1, x.shape[1]) / 448
    true, quick = (q.to(torch.float8_e4m3fn).float() for q in (x / d, x * (1 / d)))
    return not torch.equal(true, quick)


def rows() -> Iterator[Row]:
    for name, shape in SHAPES.items():
        codes = codes_of(load("bfloat16", name)).astype(np.int16).reshape(shape)
        x = torch.from_numpy(codes).view(torch.bfloat16).float()
        assert name != "weights.bin" or _tells_division_from_a_reciprocal(x)
        for element in MX_ELEMENTS:
            for rule in ("floor", "ceil", "even", "rceil"):
                yield "torchao", name, *shape, f"{element}/1x32/{rule}", *_mx(x, element, rule)
        for element in LARGEST:
            blocks = ["allxall", "1xall", "1x128", "128x128", "3x7"]
            for block, scale in [*((block, "f32") for block in blocks), ("1x128", "pow2")]:
                scheme = f"{element}/{block}/{scale}"
                yield "pytorch", name, *shape, scheme, *_plain(x, element, block, scale)
        yield "pytorch", name, *shape, "nvfp4", *_nvfp4(x)
