"""How counts and durations read, on pages, in findings and in the terminal."""

_LARGER_UNITS = (("min", "s", 60, 60), ("h", "min", 60, 24), ("d", "h", 24, float("inf")))


def counted(value: int, noun: str) -> str:
    return f"{value:,} {noun}{'' if value == 1 else 's'}"


def duration(seconds: float) -> str:
    if seconds <= 0:
        return "0 s"
    if seconds < 0.9995:
        return f"{seconds * 1000:.0f} ms" if seconds >= 0.001 else "<1 ms"
    if seconds < 59.5:
        return f"{seconds:.1f} s" if seconds < 9.95 else f"{seconds:.0f} s"
    amount = seconds
    for unit, smaller_unit, size, limit in _LARGER_UNITS:
        whole, rest = divmod(round(amount), size)
        if whole < limit:
            text = f"{whole:,} {unit}" + (f" {rest} {smaller_unit}" if rest and whole < 10 else "")
            break
        amount /= size
    return text
