"""One round of the search, from a linear start, on machines that each need one kind of edit."""

import math
from dataclasses import replace

import numpy as np
import pytest
from written_machines import log_of, machine

import symplant
from symplant.expr import variable
from symplant.identification.cleaning.preparation import prepare
from symplant.identification.climbing import Climber, Search
from symplant.identification.edits.evolved import evolved_terms
from symplant.identification.edits.insertions import Insertions
from symplant.identification.edits.screening import Screen
from symplant.identification.edits.selection import proposals
from symplant.identification.edits.survey import Survey
from symplant.identification.edits.terms import term_edits
from symplant.identification.problem import Effort
from symplant.identification.settings import Settings
from symplant.identification.starts.field import Field
from symplant.model.fitting import pipeline_of

pytestmark = pytest.mark.filterwarnings("ignore::symplant.SymplantWarning")

# The equations, the most constants that their model may have, and what its text has to show.
MACHINES = {
    "a product": ("rate(x) = 2*u - x - 0.8*x*u", 3, "u*x"),
    "a root": ("rate(x) = u + 1.5 - 1.2*sqrt(x)", 3, "sqrt("),
    "a quotient": ("rate(x) = u + 1.1 - 2.5*x/(x + 0.6)", 4, "/(x + "),
    "an exponential": ("rate(x) = 2*u - x + 0.4 - 0.4*exp(1.5*x)", 5, "exp("),
    "a soft limit": ("rate(x) = 2*tanh(2.5*u) - x", 3, "tanh("),
    "a ceiling": ("rate(x) = 2*min(u, 0.3) - x", 3, "min(u"),
    "a dead zone": ("rate(x) = 2*(u - min(max(u, -0.3), 0.3)) - x", 3, "min(max(u"),
    "a signed square": ("rate(x) = 3*u - 1.5*x*abs(x)", 2, "x*abs(x)"),
    "a lag": ("rate(x) = 2*h - x - x**3; rate(h) = (u - h)/0.4", 4, "u_lag"),
    "a slope": ("rate(x) = v; rate(v) = 6*u - 6*x - v - 3*x**3", 4, "x_rate"),
    "a sensor's curve": ("rate(h) = 2*u - h; x = tanh(h)", 3, "tanh("),
    "a dead time": ("rate(x) = 2*delay(u, 0.7) - x", 2, "u[k-7]"),
    "a dead time between samples": ("rate(x) = 2*delay(u, 0.35) - x", 3, "delay(u, 0.3"),
}


def record(equations, seed=0, **options):
    plant = machine(equations, "x", 0.1)
    return log_of(plant, seed, **{"rows": 800, "hold": 15, "start": (0.5,) * (not plant.equations.outputs)} | options)


@pytest.mark.parametrize("kind", MACHINES)
def test_the_machine_that_needs_it_is_recovered(kind):
    equations, most, shown = MACHINES[kind]
    model, fresh = symplant.fit(record(equations), jobs=1), record(equations, 1, noise=0.0)
    assert shown in str(model) and len(model.constants) <= most, model
    assert model.evaluate(fresh, horizon=100, warmup=30).n_step["x"] < 0.01 * fresh["x"].std()


def search_on(equations, noise):
    pipeline = pipeline_of(prepare(record(equations, noise=noise), False), Settings.of({"jobs": 1}))
    search = Search(pipeline.validation, pipeline.brief, pipeline.validation.problem.likelihood)
    return search, [
        start for start in Field(search.problem, search.brief, search.problem.data).starts() if start.is_centred
    ]


def test_evolution_finds_a_term_beyond_the_list_in_a_state_that_is_hidden():
    search, starts = search_on("rate(x) = 2*h - x + 0.1*sin(9*h); rate(h) = (u - h)/0.3", 0.002)
    lagged = next(start for start in starts if "u_lag" in start.roles and "x" in start.template.dynamic)
    survey = Survey(Climber(search, {}).estimated(lagged, Effort(20, 0.1)), search.problem.library)
    terms = evolved_terms(survey, Screen(survey), search.brief.settings)
    courses = survey.values([term.body for term in terms if term.slot == "x"])
    waves = np.sin(9 * survey.values([variable("u_lag")]) + np.linspace(0, np.pi, 30)[:, None])
    assert np.abs(np.corrcoef(courses, waves)[: len(courses), len(courses) :]).max() > 0.95


@pytest.mark.parametrize(
    "equations",
    [
        "rate(x) = 2*u - x - 0.04*x*u",
        "rate(x) = 2*u - x - 0.03*x**3",
        "rate(x) = 2*min(u, 0.8) - x",
        "rate(x) = 2*h - x; rate(h) = (u - h)/0.06",
        "rate(x) = 2*delay(u, 0.04) - x",
    ],
)
def test_the_gain_that_is_predicted_for_a_slight_flaw_is_near_the_real_one(equations):
    search, starts = search_on(equations, 0.02)
    problem, brief, start = search.problem, search.brief, next(start for start in starts if not start.roles)
    climber = Climber(search, {})
    fit = climber.estimated(start, Effort(20, 0.1))
    survey, prices = Survey(fit, problem.library), search.prices(1.0)
    screen = Screen(survey)
    edits = term_edits(survey, screen, prices, problem.priors, [])
    edits += Insertions(survey, screen, prices, brief.open_delays(problem, start), 2).edits()
    best = proposals(fit, prices, edits, screen.gram(edits), 0)[0]
    # The prediction holds the filter's gains. With less noise the estimate then gains more still.
    held = replace(problem, is_noise_known=True).fit(best.make(), search.criterion, Effort(20, 0.1))
    real = search.score(fit, 1.0) - search.score(held, 1.0)
    assert best.gain > 0 and abs(math.log(real / best.gain)) < math.log(2)
