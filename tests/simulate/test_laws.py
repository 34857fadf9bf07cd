import numpy as np
import pytest
from scipy import stats

from qsim.errors import InputError
from qsim.simulate.law_syntax import read_law
from qsim.simulate.scope import Scope
from qsim.syntax.expression import parse_expression

LEVELS = np.array([0.001, 0.05, 0.3, 0.5, 0.9, 0.999])
REFERENCES = {
    "normal": stats.norm(),
    "normal(1, sd=2)": stats.norm(1, 2),
    "uniform(-2, 2)": stats.uniform(-2, 4),
    "t(3)": stats.t(3),
    "cauchy": stats.cauchy(),
    "logistic(1, 2)": stats.logistic(1, 2),
    "laplace": stats.laplace(),
    "asymmetric_laplace(0.2, 0.3)": stats.laplace_asymmetric(0.5, scale=0.3 / 0.4),
    "chisq(3)": stats.chi2(3),
    "standardize(chisq(3))": stats.chi2(3, -3 / 6**0.5, 1 / 6**0.5),
    "center(exponential(2))": stats.expon(-0.5, 0.5),
    "gamma(2, 3)": stats.gamma(2, scale=3),
    "lognormal(0.5, 0.7)": stats.lognorm(0.7, scale=np.exp(0.5)),
    "skewnormal(-4)": stats.skewnorm(-4),
    "beta(2, 5)": stats.beta(2, 5),
}


def law(text):
    return read_law(parse_expression(text), Scope({}))


@pytest.mark.parametrize("text", REFERENCES)
def test_laws_match_scipy(text):
    ours, reference = law(text), REFERENCES[text]
    np.testing.assert_allclose(ours.quantile(LEVELS), reference.ppf(LEVELS), rtol=1e-8, atol=1e-10)
    np.testing.assert_allclose(ours.cdf(reference.ppf(LEVELS)), LEVELS, rtol=1e-8)
    if text != "cauchy":
        np.testing.assert_allclose([ours.mean, ours.sd], [reference.mean(), reference.std()], atol=1e-12)
    assert stats.kstest(ours.draw(np.random.default_rng(1), 20_000), ours.cdf).pvalue > 1e-3


@pytest.mark.parametrize("text", ["normal(1, 2)", "t(3)", "laplace", "asymmetric_laplace(0.2, 0.3)"])
def test_normal_mixtures_keep_their_margins(text):
    generator = np.random.default_rng(2)
    draws = law(text).mixer(generator.standard_normal(20_000), generator.random(20_000))
    assert stats.kstest(draws, law(text).cdf).pvalue > 1e-3


def test_mixture():
    def cdf(x):
        return 0.3 * stats.norm.cdf(x, -2, 0.5) + 0.7 * stats.t.cdf(x, 5)

    ours = law("mixture(0.3 * normal(-2, 0.5), 0.7 * t(5))")
    np.testing.assert_allclose(cdf(ours.quantile(LEVELS)), LEVELS, rtol=1e-12)
    draws = ours.draw(np.random.default_rng(3), 40_000)
    assert stats.kstest(draws[:20_000], cdf).pvalue > 1e-3
    assert (ours.mean, ours.sd**2) == pytest.approx((-0.6, 0.3 * 4.25 + 0.7 * 5 / 3 - 0.36))


def test_the_median_between_distant_modes_is_their_middle():
    assert law("mixture(normal(-20, 1), normal(20, 1))").quantile(0.5) == pytest.approx(0, abs=0.1)


def test_categories():
    ours = law("categorical(north=0.2, south=0.8)")
    assert ours.labels == ("north", "south")
    assert np.mean(ours.draw(np.random.default_rng(4), 10_000) == 1) == pytest.approx(0.2, abs=4 * 0.004)
    assert len(set(law("categorical(40)").labels)) == 40


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("gaussian", "unknown law"),
        ("Normal", "did you mean 'normal'"),
        ("t", r"write this law as t\(df\)"),
        ("t(-1)", "df must be positive"),
        ("uniform(2, -2)", "lower end"),
        ("standardize(t(2))", "too heavy"),
        ("categorical(0.5, 0.2)", "add up to 0.7"),
        ("categorical(1e9)", "whole number"),
        ("mixture(normal, 0.5 * normal)", "write mixture"),
        ("lognormal(0, 100)", "too extreme"),
        ("2 * normal", "expected a law"),
    ],
)
def test_refusals(text, message):
    with pytest.raises(InputError, match=message):
        law(text)
