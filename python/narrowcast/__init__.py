"""Bit-exact conversion of arrays and checkpoints to and from low-precision formats.

>>> import narrowcast
>>> narrowcast.round_trip([0.1, 300.0], "e4m3fn").tolist()
[0.1015625, 288.0]
"""

from ._arrays import Losses
from ._casts import convert, round_trip
from ._checkpoints import compare, convert_checkpoint, inspect
from ._formats import FORMATS, SCHEMES, FloatInfo, finfo, ulp
from ._native import __version__
from ._schemes import Quantized, dequantize, fake_quantize, quantize

__all__ = [
    "FORMATS",
    "SCHEMES",
    "FloatInfo",
    "Losses",
    "Quantized",
    "__version__",
    "compare",
    "convert",
    "convert_checkpoint",
    "dequantize",
    "fake_quantize",
    "finfo",
    "inspect",
    "quantize",
    "round_trip",
    "ulp",
]
