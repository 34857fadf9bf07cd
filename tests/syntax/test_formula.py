"""Model formulas."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from qsim.errors import InputError
from qsim.syntax.formula import parse_formula


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("y ~ s(x1..x2) + mrf(r)", ["lin(x1)", "sm(x1)", "lin(x2)", "sm(x2)", "mrf(r)"]),
        ("y ~ x08..x10", ["lin(x08)", "lin(x09)", "lin(x10)"]),
        ("y~x+s(x)+lin(x)", ["lin(x)", "sm(x)"]),
        ("y ~ z:x + te(x, z)", ["lin(z:x)", "lin(x)", "lin(z)", "te(x, z)"]),
        ("y ~ re(g) + re(g, by=x)", ["re(g)", "re(g, by=x)"]),
        ("y ~ `a + b (cm)` + größe + m.age", ["lin(a + b (cm))", "lin(größe)", "lin(m.age)"]),
        ("y ~ 1", []),
    ],
)
def test_a_formula_names_its_effects(text, names):
    assert [effect.name for effect in parse_formula(text).effects] == names


def test_responses_columns_and_knots_are_read():
    formula = parse_formula("y1..y2 + w ~ s(x, knots=7) + re(g, by=x)")
    assert (formula.responses, formula.columns) == (("y1", "y2", "w"), ("x", "g"))
    assert [effect.knots for effect in formula.effects] == [None, 7, None]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("y ~ mfr(region)", "character 5: unknown term 'mfr'; did you mean 'mrf'"),
        ("y ~ s(x", r"expected '\)', found the end"),
        ("y = x", "expected '~'"),
        ("y ~ x * z", "x:z for an interaction"),
        ("y ~ body weight", "backticks"),
        ("y ~ x3..x1", "not a range"),
        ("y ~ x1..x999999999", "limit"),
        ("y ~ s(x, knot=5)", "did you mean 'knots'"),
        ("y ~ s(x, knots=2)", "from 4 to 200"),
        ("y ~ x:x", "different columns"),
        ("y ~ s(y)", "both a response and a covariate"),
        ("y ~ __import__('os')", "unknown term"),
    ],
)
def test_a_bad_formula_is_refused_with_the_cause(text, message):
    with pytest.raises(InputError, match=message):
        parse_formula(text)


@settings(derandomize=True, max_examples=300, database=None)
@given(
    st.lists(
        st.sampled_from([*"()+:,=~`1 ", "s", "te", "re", "x", "z", "x1..x3", "by", "knots"]), max_size=12
    )
)
def test_any_text_gives_a_formula_or_a_message(tokens):
    text = "y ~ " + "".join(tokens)
    try:
        assert parse_formula(text).responses == ("y",)
    except InputError as error:
        assert str(error)
