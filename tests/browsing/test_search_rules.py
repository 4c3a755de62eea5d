import pytest
from celery.utils.saferepr import saferepr

from queuescope.shared.protocol.search import Search, whole_numbers

TASK_ID = "9f1c4711-4711-4c0e-8d57-0a4711b2c3d4"


@pytest.mark.parametrize(
    ("q", "text", "marked"),
    [
        ("4711", "(4711,)", ["4711"]),
        (" 4711\n", "{'a': '4711', 'b': 'ORD-4711', 'c': 'INV4711', 'd': 'x_4711.pdf'}", ["4711"] * 4),
        ("4711", "(147110, 14711, 47110, 3.4711, 4711.5, 'a4711f', '0a4711')", []),
        ("4711", f"('{TASK_ID}',)", []),
        ("12.5", "(112.5, 12.55, 12.5)", ["12.5"]),
        ("ACME", "{'shop': 'the-acme-store'}", ["acme"]),
        ("o'brien", saferepr(("O'Brien",)), ["O\\'Brien"]),
        ("O\\'Brien", '("O\'Brien",)', ["O'Brien"]),
        ("a.c", "('abc',)", []),
    ],
)
def test_what_a_text_matches(q, text, marked):
    search = Search(q)
    assert [text[start:end] for start, end in search.spans(text)] == marked
    assert search.matches(text) == bool(marked)


@pytest.mark.parametrize(
    ("q", "task_id", "matches"),
    [
        (TASK_ID.upper(), TASK_ID, True),
        (TASK_ID[:8], TASK_ID, True),
        (TASK_ID[:7], TASK_ID, False),
        (TASK_ID[9:], TASK_ID, False),
        ("4711", TASK_ID, False),
        ("job-1", "job-1", True),
        ("job-1", "job-12", False),
    ],
)
def test_an_id_matches_whole_or_by_its_start(q, task_id, matches):
    assert Search(q).matches_id(task_id) == bool(Search(q).id_spans(task_id)) == matches


def test_whole_numbers_are_listed_as_written():
    assert whole_numbers(f"(7, '007', -3, 1.50, '{TASK_ID}', 'v2', 7)") == ["7", "007", "3", "1.50", "2", "7"]
