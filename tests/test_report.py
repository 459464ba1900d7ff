"""The report on a solution: its figures, the truth of its error bars, and its pictures."""

import dataclasses
import re
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import stats

import driftwell as dw
from driftwell.cli.law_survey import moments_with_errors, survey_of
from driftwell.cli.problems.problem_file import read_problem
from driftwell.cli.results import solve_into
from driftwell.distributions.domains import whole_space
from driftwell.report.accuracy import divergence_account, divergence_verdict
from driftwell.report.numbers import rounded_up, short, with_error
from driftwell.report.pairs import telling_pairs, telling_slices
from driftwell.report.problem import Problem
from driftwell.report.slices import Slice, edges_around, middles
from driftwell.report.steady_page import render_passage_page
from driftwell.solution.error import Error

# At t = 1 the angle is a wrapped Gaussian around 1 with variance 1/2, and v is a Gaussian with
# mean 2/e and variance 1/4. The mass is exp(-1/2).
RING = """
title = "<script>"
variables = ["angle", "v"]
t1 = 1
drift = [1, "-v"]
diffusion = [0.125, 0.25]
killing = 0.5
initial = {mean = [0, 2], sd = 0.5}
domain = {kind = "periodic", low = {angle = 0}, high = {angle = "2*pi"}}
output = {times = 2, samples = 1}
"""


def solved(folder, text):
    (folder / "p.toml").write_text(text)
    solution = solve_into(folder, read_problem(folder / "p.toml"), progress=False)[0]
    return solution, (folder / "report.html").read_text("utf-8")


@pytest.fixture(scope="module")
def ring(tmp_path_factory):
    return solved(tmp_path_factory.mktemp("ring"), RING)


def test_the_page_leads_with_the_answer_and_needs_no_other_file(ring):
    page = ring[1]
    order = "Converged", "Mass that is left", "Standard deviation", "Pinsker", "<math", "<img"
    assert sorted(order, key=page.index) == list(order)
    assert page.count('alt="The density of angle and v, t = ') == 6
    assert not re.search(r'<script|<link|url\(|src="(?!data:)', page)
    killed, error = re.search(r"Killed</th><td>([\d.]+) ±\s([\d.]+)<", page).groups()
    assert abs(float(killed) - 1 + np.exp(-0.5)) < float(error) < 0.01


def test_error_bars_hold_the_truth_and_marginals_are_exact(ring):
    solution = ring[0]
    last = survey_of(solution, np.array([1.0])).slices[-1]
    found = moments_with_errors(solution.at(1), last)
    figures = found.mean[:, 1], found.spread[:, 1], found.direction[:, 0], found.resultant[:, 0]
    for (value, error), truth in zip(figures, (2 / np.e, 0.5, 1, np.exp(-0.25)), strict=True):
        assert abs(value - truth) < error < 0.02
    edges = edges_around([last], 1, 50)
    exact = stats.norm.pdf(middles(edges), 2 / np.e, 0.5)
    np.testing.assert_allclose(last.density([1], [edges]), exact, atol=2e-3)


def test_no_law_is_given_for_mass_that_the_error_could_hide(tmp_path):
    walls = 'domain = {low = -1, high = 1, walls = "absorbing"}'
    text = f'variables = ["x"]\nt1 = 60\ndrift = 0\nnoise = 1\ninitial.at = 0\n{walls}'
    page = solved(tmp_path, text)[1]
    assert "Too little is left" in page and "They end at t = " in page
    assert "Standard deviation" not in page and "Pair densities" not in page


@pytest.mark.parametrize(
    ("status", "bound", "words"),
    [
        ("converged", None, ["Converged", "an estimate, not a bound", "0.01<"]),
        ("time_limit", 0.5, ["Not converged: the time ran out", "is 0.5,", "0.5<", "not a proof"]),
        ("stalled", None, ["Not converged", "before it could confirm"]),
    ],
)
def test_the_error_is_called_what_it_is(status, bound, words):
    error = Error(np.ones(1), None, np.array([2e-4]))
    error = dataclasses.replace(error, bounds=bound and np.array([bound]))
    result = SimpleNamespace(status=status, error=error, tol=1e-3, doubts=())
    text = divergence_verdict(result) + divergence_account(result)
    assert [word for word in words if word not in text] == []


def slice_of(t, x):
    path = SimpleNamespace(domain=whole_space(x.shape[1]))
    return Slice(path, t, (x, np.full(len(x), 1 / len(x))))


def test_pairs_are_chosen_by_dependence_of_any_shape():
    x = np.random.default_rng(0).normal(size=(2000, 9))
    x[:, 8] += x[:, 1] ** 2
    x[:, 7] *= x[:, 2]
    x[:, 4] -= x[:, 3]
    assert telling_pairs([slice_of(0, x)]) == [(1, 8), (2, 7), (3, 4)]


def test_frames_catch_a_quick_start_and_reach_the_end():
    x = np.random.default_rng(0).normal(size=(50, 2))
    frames = telling_slices([slice_of(t, x + 9 * np.exp(-t)) for t in range(21)])
    times = [frame.t for frame in frames]
    assert (len(set(times)), times[0], times[-1]) == (6, 0, 20) and times[2] < 4


def test_a_smoothed_histogram_is_near_the_density():
    law = slice_of(0, np.random.default_rng(0).normal(1e6, 1, (8192, 3)))
    edges = edges_around([law], 2, 100)
    exact = stats.norm.pdf(middles(edges), 1e6)
    np.testing.assert_allclose(law.density([2], [edges]), exact, atol=0.02)


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        (with_error(1.234567, 0.00523), "1.2346±0.0052"),
        (with_error(0.5, 1.3e-8), "0.500000000±1.3x10⁻⁸"),
        (with_error(-1e-9, 0.3), "0.00±0.30"),
        (with_error(2.5e-9, 1.2e-11), "(2.500±0.012)x10⁻⁹"),
        (with_error(12345, 678), "(1.234±0.068)x10⁴"),
        (with_error(np.inf, np.inf), "∞"),
        (short(rounded_up(0.1301)), "0.14"),
    ],
)
def test_numbers_have_the_digits_that_their_errors_support(text, shown):
    assert "".join(text.split()).replace("\N{MULTIPLICATION SIGN}", "x") == shown


def test_the_chance_of_never_leaving_has_the_error_of_the_other_chances():
    figures = {"P(x at low)": 0.99, "P(never)": 0.01}
    passage = SimpleNamespace(figures=lambda: figures, error=1e-3, tol=1e-2, status="converged")
    page = render_passage_page(passage, None, Problem("", {}, ""))
    error = re.search(r"P\(never\)</th><td>[\d.]+ ±\s([\d.]+)<", page)[1]
    assert 0.99e-3 <= float(error) < 2e-3


def test_a_doubt_is_stored_and_shown(ring, tmp_path):
    dataclasses.replace(ring[0], doubts=("A <pulse> may be missed.",)).save(tmp_path / "file")
    assert "A &lt;pulse&gt; may be missed." in divergence_verdict(dw.load(tmp_path / "file").at(1))


def test_variables_may_be_named_like_the_keys_of_a_start(tmp_path):
    start = "[initial.A]\nmean = 1\nsd = 2\n[initial.B]\nmean = 3\nsd = 4"
    text = f'variables = ["A", "B"]\nt1 = 1\ndrift = [0, 0]\nnoise = 1\n{start}'
    (tmp_path / "p.toml").write_text(text)
    x = read_problem(tmp_path / "p.toml").equation.initial.draw(np.random.default_rng(0), 10_000)
    np.testing.assert_allclose([x.mean(0), x.std(0)], [[1, 3], [2, 4]], atol=0.1)
