"""What the plots of a fit draw, against closed forms."""

from types import SimpleNamespace

import numpy as np
import pytest
from matplotlib import pyplot
from scipy import stats

import driftwell as dw
from driftwell.fitting.model.parameters import ParameterLayout
from driftwell.fitting.plots import fit_figure
from driftwell.fitting.plots.exits import exit_masses
from driftwell.fitting.plots.panels import panels_of


def drawn(model, data, **parameters):
    """Returns the figure's axes."""
    layout = ParameterLayout.of("parameters", parameters)
    objectives = SimpleNamespace(model=model, data=data, layout=layout)
    return fit_figure(objectives, parameters, shown=False).get_axes()


def diffusion(drift, start=0.0, domain=None, **more):
    return dw.FokkerPlanck.from_sde(drift, 1.0, dw.PointMass(start), 1.0, domain=domain, **more)


def to_a_wall(speeds, hand):
    speed = speeds[int(hand == "right")]
    return diffusion(lambda t, x: speed + 0 * x, domain=dw.Box(-np.inf, 1.0, "absorbing"))


def test_exit_times_with_a_delay_lapses_and_text_conditions():
    hands = np.tile(["right", "$left^"], 100)
    times = np.linspace(0.4, 3, 200)
    data = dw.ExitTimes(times, "high", conditions={"hand": hands}, delay="delay", lapse=0.1)
    panels = drawn(to_a_wall, [data], speeds=np.array([1.0, 2.0]), delay=0.3)
    panels[0].get_figure(root=True).draw_without_rendering()
    for axes, hand, speed in zip(panels, ["$left^", "right"], [1, 2], strict=True):
        t, density = axes.lines[0].get_data()
        exact = 0.9 * stats.invgauss(1 / speed, 0.3).pdf(t) + 0.1 / 3
        assert axes.get_title() == f"hand = {hand}\n100 trials"
        assert density == pytest.approx(exact, abs=0.01)


def test_censored_trials_hand_their_share_to_later_ones():
    masses = exit_masses(np.array([3.0, 1, 2, 4, 3]), np.array([True, False, True, False, False]))
    assert masses == pytest.approx([0, 1 / 5, 0, 8 / 15, 4 / 15])


def test_many_conditions_are_pooled_or_thinned():
    strength = np.random.default_rng(0).random(9_000)
    pooled, remark = panels_of({"strength": strength}, 9_000, 6)
    assert ([len(panel.rows) for panel in pooled], remark) == ([3_000] * 3, "")
    for panel in pooled:
        mean = panel.shares @ strength[panel.stand_ins]
        assert mean == pytest.approx(strength[panel.rows].mean(), abs=0.002)
    thinned, remark = panels_of({"level": np.arange(9_000) % 11}, 9_000, 6)
    assert [panel.title for panel in thinned] == [f"level = {k}" for k in range(0, 11, 2)]
    assert remark == ", 6 of 11 groups"


def test_snapshots_are_of_the_paths_that_are_left():
    def model(width):
        return diffusion(lambda t, x: 0 * x, 0.2, dw.Box(0, width, "absorbing"))

    (axes,) = drawn(model, [dw.Snapshots([1.0], [np.linspace(0.1, 0.9, 50)])], width=1.0)
    x, density = axes.lines[0].get_data()
    assert density == pytest.approx(np.pi / 2 * np.sin(np.pi * x), abs=0.08)


@pytest.mark.slow
def test_the_band_and_the_ranks_of_a_series():
    rng, decay, x = np.random.default_rng(0), np.exp(-1), [0.0]
    spread = np.sqrt((1 - decay**2) / 4)
    for _ in range(400):
        x.append(rng.normal(decay * x[-1], spread))
    data = dw.TimeSeries(np.arange(401) / 2, x)
    fit = dw.fit(lambda k: diffusion(lambda t, x: -k * x), {"k": 1.0}, data, progress=False)
    pyplot.switch_backend("agg")
    history, ranks = fit.plot().get_axes()
    pyplot.close("all")
    band = np.array(history.collections[0].get_segments())[:, :, 1]
    k = fit.parameters["k"]
    law = stats.norm(np.exp(-k / 2) * np.c_[x[:-1]], np.sqrt(-np.expm1(-k) / 2 / k))
    errors = band - law.ppf([0.05, 0.95])[: len(band)]
    assert np.abs(errors.mean(0)).max() < 0.03 and errors.std() < 0.1
    exact = np.histogram(law.cdf(np.c_[x[1:]]), 10, (0, 1))[0]
    assert ranks.patches[-1].get_data().values.cumsum() == pytest.approx(exact.cumsum(), abs=10)


@pytest.mark.slow
def test_walls_that_move_and_circles():
    def chased(speed):
        walls = dw.Box(lambda t: speed * t, lambda t: 1 + speed * t)
        return diffusion(lambda t, x: speed + 0 * x, 0.5, walls)

    (axes,) = drawn(chased, [dw.Snapshots([2.0], [np.linspace(6, 7, 50)])], speed=3.0)
    assert axes.lines[0].get_ydata() == pytest.approx(1, abs=0.08)

    def turning(speed):
        return diffusion(lambda t, x: speed + 0 * x, domain=dw.Periodic(0, 2 * np.pi))

    angles = np.random.default_rng(0).normal(2, 0.5, 600).cumsum() % (2 * np.pi)
    _, ranks = drawn(turning, [dw.TimeSeries(np.arange(600) / 4, angles)], speed=8.0)
    assert stats.chisquare(ranks.patches[-1].get_data().values).pvalue > 0.01


@pytest.mark.slow
def test_an_interaction_keeps_the_mean():
    def model(pull):
        return diffusion(lambda t, x: 0 * x, 1.0, interaction=lambda t, x, y: pull * (y - x))

    (axes,) = drawn(model, [dw.Snapshots([4.0], [np.linspace(0, 2, 200)])], pull=2.0)
    x, density = axes.lines[0].get_data()
    assert density == pytest.approx(stats.norm(1, 0.5).pdf(x), abs=0.1)


@pytest.mark.slow
def test_large_data_sets_in_many_dimensions():
    def model(rates, push):
        return diffusion(lambda t, x: push - rates * x, np.zeros(8))

    rng = np.random.default_rng(0)
    x, times = rng.standard_normal((100_000, 8)), np.arange(100_000)
    series = dw.TimeSeries(10 * times, x, conditions={"push": 1e-3 * rng.random(100_000)})
    snapshots = dw.Snapshots(10 + times % 2, x, conditions={"push": 0})
    panels = drawn(model, [series, snapshots], rates=np.full(8, 0.5))
    assert len(panels) == 24
    grid, density = panels[-1].lines[0].get_data()
    assert density == pytest.approx(stats.norm.pdf(grid), abs=0.07)
