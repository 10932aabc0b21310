import re
from itertools import product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from counterfoil.projections.rules.shared.patterns import covers, matches, matches_any, overlaps
from counterfoil.projections.rules.shared.scope import Scope, in_scope

patterns = st.lists(st.sampled_from(["a", "b", "/", "*", "**"]), max_size=6).map("".join)
texts = st.text("ab/*", max_size=7)


@given(patterns, texts)
@settings(max_examples=1_500)
def test_matching_equals_a_regular_expression(pattern, text):
    expression = re.sub(r"\*+", lambda stars: "[^/]*" if stars[0] == "*" else ".*", pattern)
    assert matches(pattern, text) == bool(re.fullmatch(expression, text))


@given(patterns, patterns, st.data())
@settings(max_examples=1_000)
def test_a_pattern_that_covers_another_matches_all_that_it_does(wide, narrow, data):
    text = re.sub(r"\*+", lambda stars: data.draw(st.text("ab" if stars[0] == "*" else "ab/", max_size=3)), narrow)
    assert covers((narrow,), narrow)
    assert matches(wide, text) or not covers((wide,), narrow)


@given(st.lists(patterns, max_size=4).map(tuple), texts)
@settings(max_examples=500)
def test_patterns_matched_together_match_as_they_do_apart(several, text):
    assert matches_any(several, text) == any(matches(pattern, text) for pattern in several)


def test_two_patterns_overlap_when_some_text_matches_both():
    small = sorted({"".join(parts) for size in range(4) for parts in product(["a", "b", "/", "*", "**"], repeat=size)})
    all_texts = ["".join(chars) for size in range(5) for chars in product("ab/", repeat=size)]
    matched = {pattern: {text for text in all_texts if matches(pattern, text)} for pattern in small}
    for one, other in product(small, repeat=2):
        assert overlaps(("zz", one), other) == bool(matched[one] & matched[other]) or matches(other, "zz"), (one, other)
        assert overlaps((one,), other) == bool(matched[one] & matched[other]), (one, other)


def test_a_pattern_that_would_make_a_backtracker_hang_is_answered():
    assert not matches("**a" * 150 + "b", "a" * 2_048)


@pytest.mark.parametrize(
    ("scope", "resource", "expected"),
    [
        ({"repo": "acme/api"}, "repo:acme/api", True),
        ({"repo": "acme/api"}, "repo:acme/api@feature/x", True),
        ({"repo": "acme/api"}, "repo:acme/api2", False),
        ({"repo": "acme/api"}, "repo:acme/api/x", False),
        ({"repo": "acme/api"}, "repo:Acme/api", False),
        ({"repo": "acme/api"}, "acme/api", False),
        ({"repo": "acme/api", "branch": "main"}, "repo:acme/api@main", True),
        ({"repo": "acme/api", "branch": "main"}, "repo:acme/api", False),
        ({"repo": "acme/api", "branch": "**"}, "repo:acme/api", False),
        ({"repo": "acme/api", "branch": "main"}, "repo:acme/api@main2", False),
        ({"repo": "acme/api", "branch": "fix/*"}, "repo:acme/api@fix/a/b", False),
        ({"repo": "acme/*", "branch": "main"}, "repo:acme/api@other@main", False),
        ({"repo": "acme/*"}, "repo:acme/..@main", False),
        ({"repo": "acme/*", "exclude": ("repo:acme/vault",)}, "repo:acme/vault@main", False),
        ({"repo": "acme/api", "exclude": ("repo:acme/api@main",)}, "repo:acme/api@dev", True),
        ({"resources": ("file:**",)}, "file:docs/../secret", False),
        ({"resources": ("file:**",)}, "file:../secret", False),
        ({"resources": ("file:**",)}, "file:docs/.", False),
        ({"resources": ("file:**",)}, "file:docs/.hidden/a..b", True),
        ({"resources": ("file:**",), "exclude": ("**.env",)}, "file:app/.env", False),
        ({"resources": ("doc:1",)}, "doc:*", False),
    ],
)
def test_scopes(scope, resource, expected):
    assert in_scope(Scope(**scope), resource) == expected


@pytest.mark.parametrize("name", ["file:app//secrets/k", "file:app///.env", "file:app/.env/", "s3://lake//raw/a"])
def test_spare_slashes_do_not_get_past_an_exclusion(name):
    scope = Scope(
        resources=("file:app/**", "s3://**"), exclude=("file:app/secrets/**", "file:app/.env", "s3://lake/raw/*")
    )
    assert not in_scope(scope, name)
    assert in_scope(scope, "file:app//src/")


@pytest.mark.parametrize("kept", ["/", "//", "///"])
@pytest.mark.parametrize("name", ["file:{}app//secrets/k", "file:{}/app/secrets/k", "file:{}///app/secrets//k/"])
def test_nor_however_many_the_exclusion_has_after_its_colon(kept, name):
    scope = Scope(resources=("file:**",), exclude=(f"file:{kept}app/secrets/*",))
    assert not in_scope(scope, name.format(kept))
    assert in_scope(scope, name.format(kept).replace("secrets", "src"))
