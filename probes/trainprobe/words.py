"""Formatting numbers and lists for messages."""

from collections.abc import Sequence


def number(value: float) -> str:
    """Format to three significant digits, with an exponent only if very small or very large.

    >>> [number(x) for x in (0.000243, 1e-5, 0.0312, 1.5, 12_000, 4096.4, 3.1e7)]
    ['2.43e-4', '1e-5', '0.0312', '1.5', '12,000', '4,096', '3.1e7']
    """
    if isinstance(value, int) or 1000 <= abs(value) < 1e6:
        return f"{value:,.0f}"
    if value == 0 or 0.01 <= abs(value) < 1000:
        return f"{float(f'{value:.3g}'):g}"
    mantissa, _, exponent = f"{value:.2e}".partition("e")
    return f"{float(mantissa):g}e{int(exponent)}" if exponent else mantissa


def chance(probability: float) -> str:
    """Format a probability to the nearest 5%, and never as a certainty.

    >>> chance(0.62), chance(0.999), chance(0.01)
    ('about 60%', 'over 95%', 'under 5%')
    """
    if not 0.05 <= probability <= 0.95:
        return "over 95%" if probability > 0.5 else "under 5%"
    return f"about {round(probability * 20) / 20:.0%}"


def size(byte_count: float) -> str:
    """Format a number of bytes.

    >>> size(512), size(1_500), size(50_000_000)
    ('512 B', '1.5 kB', '50 MB')
    """
    for unit in ("B", "kB", "MB", "GB"):
        if byte_count < 999.5:
            return f"{byte_count:.3g} {unit}"
        byte_count /= 1000
    return f"{byte_count:.3g} TB"


def duration(seconds: float) -> str:
    """Format a time to two significant digits, in a unit that suits it.

    >>> [duration(s) for s in (0.0042, 12.3, 600, 9000, 400_000)]
    ['4.2 ms', '12 s', '10 min', '2.5 h', '4.6 days']
    """
    for unit, length in (("ms", 0.001), ("s", 1), ("min", 60), ("h", 3600)):
        if seconds < {"ms": 0.9995, "h": 172_800}.get(unit, 99.5 * length):
            return f"{float(f'{seconds / length:.2g}'):g} {unit}"
    return f"{float(f'{seconds / 86_400:.2g}'):g} days"


def counted(count: int, singular: str, plural: str = "") -> str:
    """Format a count with its noun.

    >>> counted(1, "file"), counted(1200, "batch", "batches")
    ('1 file', '1,200 batches')
    """
    return f"{count:,} {singular if count == 1 else plural or singular + 's'}"


def some_of(items: Sequence[object], limit: int = 5) -> str:
    """List the first few items, and count the rest.

    >>> some_of(range(8), limit=3)
    '0, 1, 2 and 5 more'
    """
    rest = f" and {len(items) - limit} more" if len(items) > limit else ""
    return ", ".join(map(str, items[:limit])) + rest
