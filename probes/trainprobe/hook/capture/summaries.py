"""The images, histograms, sounds and texts of TensorBoard, in its old and its new format."""

from typing import Any

from .media import Histogram, Media, Text

_IMAGE_SUFFIXES = {b"\x89PN": ".png", b"GIF": ".gif", b"\xff\xd8\xff": ".jpg"}


def media_of(kind: str, value: Any) -> list[Media]:
    """Empty for a summary of any other kind, or one that is malformed."""
    strings = list(value.tensor.string_val)
    if kind in ("image", "images"):
        images = [value.image.encoded_image_string, *strings]  # two of those are its size
        known = (each for each in images if each[:3] in _IMAGE_SUFFIXES)
        return [Media(each, _IMAGE_SUFFIXES[each[:3]]) for each in known]
    if kind == "audio":
        sounds = [value.audio.encoded_audio_string, *strings]  # every other one is a label
        return [Media(each, ".wav") for each in sounds if each.startswith(b"RIFF")]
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
