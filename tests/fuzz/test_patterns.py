"""Patterns over any alphabet, and long ones, against a matcher that tries every split."""

import re
from functools import cache

from hypothesis import given
from hypothesis import strategies as st

from counterfoil.projections.rules.shared.patterns import covers, matches, matches_any, overlaps
from tests.fuzz.mutation import cases

# What is special to globs and regular expressions, and must not be here.
letters = st.sampled_from("ab//.?[]\\^$+{|\n\0\u00e9\U0001f600")
texts = st.lists(letters | st.just("*"), max_size=12).map("".join)
patterns = st.lists(letters | st.sampled_from(["*", "*", "**", "***", "ab/" * 25]), max_size=10).map("".join)


def reference(pattern, text):
    @cache
    def fits(at, position):
        if at == len(pattern):
            return position == len(text)
        if pattern[at] != "*":
            return text[position : position + 1] == pattern[at] and fits(at + 1, position + 1)
        stars = len(pattern[at:]) - len(pattern[at:].lstrip("*"))
        ends = range(position, len(text) + 1)
        return any(fits(at + stars, end) for end in ends if stars > 1 or "/" not in text[position:end])

    return fits(0, 0)


def filled(data, pattern, fillings):
    return re.sub(r"\*+", lambda stars: data.draw(fillings), pattern)


@cases(100)
@given(st.lists(patterns, min_size=1, max_size=3).map(tuple), st.data())
def test_texts_that_nearly_fit_match_as_in_the_reference(several, data):
    near = filled(data, data.draw(st.sampled_from(several)), texts)
    for text in (near, near[1:], near[:-1], near + "\n", near + "/"):
        expected = [reference(pattern, text) for pattern in several]
        assert [matches(pattern, text) for pattern in several] == expected
        assert matches_any(several, text) == any(expected)


@cases(100)
@given(patterns, patterns, st.data())
def test_no_text_contradicts_what_is_said_to_be_covered_or_apart(wide, unrelated, data):
    other = filled(data, wide, st.sampled_from(["", "a", "/", "*", "**", "a*", "*/*", "**/a"]))
    text = filled(data, other, st.text("a/", max_size=2))
    in_wide = reference(wide, text) or reference(unrelated, text)
    if reference(other, text):
        assert in_wide or not covers((unrelated, wide), other)
        assert overlaps((unrelated, wide), other) or not in_wide
    assert overlaps((wide,), other) == overlaps((other,), wide)
