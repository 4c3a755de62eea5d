"""What the index knows of the numbers in a run's text. It finds candidates; `protocol/search.py` is the rule."""

from string import ascii_letters, digits

# Few distinct keys keep the index at a few bytes a number, and cheap to add to.
_KEY_DIGITS = 4
_LETTER = ord("a")
_SHAPES = bytes(
    byte if chr(byte) in digits else ord("a" if chr(byte) in ascii_letters else " ") for byte in range(256)
)


def number_keys(text: str) -> str | None:
    """The last digits of each number, with spaces between. This runs for every task, so it uses no regex."""
    words = text.encode().translate(_SHAPES).split()
    keys = {
        number[-_KEY_DIGITS:]: 0
        for word in words
        if word[-1] != _LETTER and (number := word.lstrip(b"a")).isdigit()
    }
    return b" ".join(keys).decode() or None


def key_of(number: str) -> str:
    return number.partition(".")[0][-_KEY_DIGITS:]
