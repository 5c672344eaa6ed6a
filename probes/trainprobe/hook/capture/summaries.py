"""Decode TensorBoard's image, histogram, audio and text summaries, in the old and new formats."""

from typing import Any

from .media import Histogram, MediaItem, Text

_IMAGE_SUFFIXES = {b"\x89PN": ".png", b"GIF": ".gif", b"\xff\xd8\xff": ".jpg"}


def media_of(kind: str, value: Any) -> list[MediaItem]:
    """Return a summary's media, or an empty list if it is malformed or of another kind."""
    strings = list(value.tensor.string_val)
    if kind in ("image", "images"):
        # Two of the strings are the image's size.
        images = [value.image.encoded_image_string, *strings]
        known = (each for each in images if each[:3] in _IMAGE_SUFFIXES)
        return [MediaItem(each, _IMAGE_SUFFIXES[each[:3]]) for each in known]
    if kind == "audio":
        sounds = [value.audio.encoded_audio_string, *strings]  # every other string is a label
        return [MediaItem(each, ".wav") for each in sounds if each.startswith(b"RIFF")]
    if kind == "text":
        return [Text(b"\n".join(strings).decode(errors="replace"))]
    try:
        return [_histogram(value)] if kind in ("histo", "histograms") else []
    except (IndexError, TypeError, ValueError):
        return []


def _histogram(value: Any) -> Histogram:
    if value.HasField("histo"):
        # Each bin has only its right edge, and the outer ones reach far past the values.
        low, high, counts = value.histo.min, value.histo.max, list(value.histo.bucket)
        edges = [low, *(min(max(edge, low), high) for edge in value.histo.bucket_limit)]
        while len(counts) > 1 and not counts[0]:
            del counts[0], edges[0]
    else:
        from tensorboard.util.tensor_util import make_ndarray  # a live writer has the old format

        lefts, rights, counts = make_ndarray(value.tensor).T.tolist()
        edges = [lefts[0], *rights]
    histogram = Histogram(counts=counts, edges=edges)
    histogram.binned()  # raises if it is not usable
    return histogram
