"""Encode arrays as PNG, as WAV, or as the bins of a histogram.

numpy is imported only when a value is an array or a tensor, so it is not a dependency.
"""

import io
import math
import struct
import wave
import zlib
from typing import Any

_COLOR_TYPES = {1: 0, 2: 4, 3: 2, 4: 6}  # PNG's colour type for each number of channels
_FILTER_UP = 2


def as_array(data: Any) -> Any:
    import numpy as np

    if hasattr(data, "detach"):
        data = data.detach().cpu()
        # numpy has no bfloat16, and sums badly in float16.
        is_low_precision = data.is_floating_point() and data.element_size() < 4
        return (data.float() if is_low_precision else data).numpy()
    return np.asarray(data)


def image_layout(shape: tuple[int, ...], *, is_tensor: bool) -> str:
    """Guess the layout. If it is ambiguous, a tensor is channels-first and an array channels-last.

    >>> image_layout((3, 8, 4), is_tensor=True), image_layout((3, 8, 4), is_tensor=False)
    ('CHW', 'HWC')
    """
    if len(shape) == 2 and 0 not in shape:
        return "HW"
    if len(shape) in (3, 4) and 0 not in shape:
        sizes = {"CHW": shape[-3], "HWC": shape[-1]}
        for layout in ("CHW", "HWC") if is_tensor else ("HWC", "CHW"):
            if sizes[layout] in _COLOR_TYPES:
                return layout
    raise ValueError(
        f"an image has a height, a width and up to 4 channels, and this has the shape {shape}"
    )


def png(data: Any, layout: str) -> bytes:
    """Encode an image as PNG. A batch of images becomes a grid."""
    import numpy as np

    pixels = _to_uint8(as_array(data))
    if layout == "HW":
        pixels = pixels[..., None]
    elif layout == "CHW":
        pixels = np.moveaxis(pixels, -3, -1)
    if pixels.ndim == 4:
        pixels = _grid(pixels)
    height, width, channels = pixels.shape
    rows = pixels.reshape(height, -1)
    filtered = np.empty((height, 1 + width * channels), np.uint8)
    filtered[:, 0], filtered[:, 1:] = _FILTER_UP, rows
    filtered[1:, 1:] -= rows[:-1]
    # On filtered rows, run-length encoding compresses nearly as well as deflate, and much faster.
    compressor = zlib.compressobj(1, strategy=zlib.Z_RLE)
    chunks = [
        b"IHDR" + struct.pack("!IIBBxxx", width, height, 8, _COLOR_TYPES[channels]),
        b"IDAT" + compressor.compress(filtered.data) + compressor.flush(),
        b"IEND",
    ]
    framed = (struct.pack("!I", len(c) - 4) + c + struct.pack("!I", zlib.crc32(c)) for c in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


def wav(data: Any, sample_rate: int) -> bytes:
    import numpy as np

    samples = as_array(data)
    if samples.ndim == 1:
        samples = samples[:, None]
    elif samples.shape[0] < samples.shape[1]:
        samples = samples.T
    if samples.dtype != np.int16:
        samples = np.nan_to_num(samples.astype(float), posinf=1, neginf=-1)
        samples = np.rint(samples / max(1, np.abs(samples).max()) * 32767)
    with wave.open(content := io.BytesIO(), "wb") as file:
        file.setparams((samples.shape[1], 2, sample_rate, 0, "NONE", ""))
        file.writeframes(samples.astype("<i2").tobytes())
    return content.getvalue()


def bins(data: Any, count: int) -> tuple[list[float], list[float]]:
    """Return the counts and the edges of a histogram of the finite values."""
    import numpy as np

    values = as_array(data).astype(float).ravel()
    if not len(values := values[np.isfinite(values)]):
        raise ValueError("it has no finite value")
    counts, edges = np.histogram(values, count)
    return counts.tolist(), edges.tolist()


def _to_uint8(pixels: Any) -> Any:
    """Scale pixels to uint8.

    Floats in [0, 1] or [-1, 1], and integers in [0, 255], keep their brightness. Any other range is
    stretched from its minimum to its maximum.
    """
    import numpy as np

    if pixels.dtype == np.uint8:
        return pixels
    is_integer = pixels.dtype.kind in "iu"
    pixels = pixels.astype(np.float32)
    low, high = float(pixels.min()), float(pixels.max())
    if not math.isfinite(low + high):
        return _to_uint8(np.nan_to_num(pixels, posinf=0, neginf=0))
    standard_ranges = [(0, 255)] if is_integer else [(0, 1), (-1, 1)]
    low, high = next(((a, b) for a, b in standard_ranges if a <= low and high <= b), (low, high))
    pixels -= low
    pixels *= 255 / (high - low or 1)
    pixels += 0.5
    return pixels.astype(np.uint8)


def _grid(batch: Any) -> Any:
    import numpy as np

    count, height, width, channels = batch.shape
    columns = math.ceil(math.sqrt(count))
    cells = np.pad(batch, [(0, -count % columns), (0, 0), (0, 0), (0, 0)])
    rows = cells.reshape(-1, columns, height, width, channels).swapaxes(1, 2)
    return rows.reshape(-1, columns * width, channels)
