"""What sets each method apart."""

import numpy as np
import pytest
from search_cases import LEAVES, graph_of, problem_of, rms, sample, state_of, texts_of, values
from sklearn.linear_model import lars_path

from symplant.base.compiling import kernel
from symplant.search import METHODS, Budget, Problem, search
from symplant.search.efs import MODEL, RESERVE, RESERVE_FEATURES
from symplant.search.graph import extract
from symplant.search.lasso import TARGET
from symplant.search.mggp import mix_genes
from symplant.search.mrgp import admit, regress
from symplant.search.trees import crossed, load_parents
from symplant.search.workspace import new_workspace

HARD = "sin(1.7*a + 0.6*b)*c + tanh(2*b)*a**2 + exp(0.5*c)*abs(a)"


def started(problem, method, state=None, seed=0):
    space = new_workspace(problem, np.random.default_rng(seed))
    run = METHODS[method](problem, space, state)
    return space, run, run._pool, run._population


@kernel
def cross(ledger, pool, mother, father, whole_genes):
    load_parents(ledger, pool, mother, father)
    if whole_genes:
        mix_genes(ledger, pool)
    else:
        pool.graph.roots[0] = crossed(ledger, pool, pool.graph.roots[0])


@kernel
def regress_on(space, pool, tree, is_mothers):
    load_parents(space.ledger, pool, tree, tree)
    pool.counters.first_graft, pool.counters.cut_root = pool.graph.count if is_mothers else 0, -1
    pool.graph.terms *= is_mothers
    regress(space, pool)


@kernel
def offer(ledger, counters, population, graph):
    extract(ledger, graph, population.child)
    admit(ledger, counters, population)


def children(whole_genes):
    problem = problem_of("a")
    space, _, pool, _ = started(problem, "mggp")
    mother = graph_of(problem, ("tanh", ("square", "a")), "a")
    father = graph_of(problem, ("cos", ("cube", "b")), ("abs", "c"))
    for _ in range(300):
        cross(space.ledger, pool, mother, father, whole_genes)
        if pool.graph["roots"][0] >= 0:
            yield texts_of(pool.graph)


def test_mggp_swaps_whole_genes_unchanged():
    mixes = {frozenset(genes) for genes in children(True)}
    assert frozenset.union(*mixes) == {"tanh(a**2)", "a", "cos(b**3)", "abs(c)"}
    assert {"tanh(a**2)", "abs(c)"} in mixes


def test_mggp_swaps_subtrees_within_a_gene():
    assert {"tanh(b**3)", "tanh(abs(c))", "tanh(c**2)"} <= {first for first, _ in children(False)}


def test_mggp_widens_and_tunes_an_affine_leaf():
    problem = problem_of("tanh(a - 0.4*b + 0.7*c)")
    runs = (search(problem, state_of(("tanh", "a")), Budget(0.03), seed, "mggp")[0].best for seed in range(4))
    best = min(runs, key=lambda found: found.score)
    assert best.error < 1e-15
    assert len(best.weights) == 1


@pytest.mark.parametrize("method", ["mggp", "mrgp"])
def test_a_population_is_varied_and_comes_back_from_its_state(method):
    problem = problem_of(HARD, noise=0.05)
    state = search(problem, None, Budget(0.03), 0, method)[1]
    bare = {key: state[key] for key in ("nodes", "roots")}
    counts = []
    for start in (state, bare):
        _, run, pool, population = started(problem, method, start)
        while pool.counters["resumed"] < len(population.inherited):
            run.advance(int(run._space.ledger["work"]) + 1)
        counts.append(len({frozenset(texts_of(member)) for member in population.members[: pool.counters["members"]]}))
    assert counts[0] >= 20
    assert counts[1] == 1


def test_mrgp_regresses_on_the_subexpressions_of_a_tree_that_does_not_fit():
    problem = problem_of("2*sin(a) - 3*b*c + 0.5*c", noise=0.01)
    space, _, pool, _ = started(problem, "mrgp")
    regress_on(space, pool, graph_of(problem, ("tanh", ("mul", ("square", ("sin", "a")), ("mul", "b", "c")))), True)
    assert sorted(texts_of(pool.graph)) == ["1", "b*c", "c", "sin(a)"]


@pytest.mark.parametrize("switch", ["min", "max"])
def test_a_switch_between_a_sum_and_itself_is_no_regressor(switch):
    problem = problem_of("a + b", noise=0.01)
    space, _, pool, _ = started(problem, "mrgp")
    regress_on(space, pool, graph_of(problem, (switch, ("add", "a", "b"), ("add", "a", "b"))), False)
    assert sorted(pool.counters["features"][TARGET + 1 : pool.counters["columns"]]) == [0, 1, 2]


def test_mrgp_keeps_a_small_poor_member_and_drops_a_dominated_one():
    problem = problem_of("a")
    space, _, pool, population = started(problem, "mrgp")
    population = population._replace(members=population.members[:4])
    for term, size, error in (("a", 3, 90.0), ("b", 20, 1.0), ("c", 21, 2.0), (("sin", "a"), 9, 30.0)):
        graph = graph_of(problem, term)
        graph["size"], graph["error"], graph["score"] = size, error, error
        offer(space.ledger, pool.counters, population, graph)
    assert sorted(population.members["size"][: pool.counters["members"]]) == [3, 9, 20]


@pytest.mark.parametrize("seed", range(5))
def test_the_lasso_path_is_that_of_scikit_learn(seed):
    """The features are correlated, so that some also leave the path. Each enters at the same penalty."""
    points = sample(80, seed, 0.2, 2.0)
    problem = Problem.regression(points, values("exp(a)*b + sqrt(c)*a", points))
    space, _, pool, _ = started(problem, "mrgp", seed=seed)
    tree = graph_of(problem, ("sin", ("mul", ("square", "a"), ("tanh", ("mul", "b", ("cos", "c"))))))
    regress_on(space, pool, tree, False)
    nodes = pool.counters["features"][TARGET + 1 : pool.counters["columns"]]
    features = pool.values[nodes] - pool.values[nodes].mean(axis=1, keepdims=True)
    features /= (np.linalg.norm(features, axis=1) * pool.counters["penalties"][TARGET + 1 :][: len(nodes)])[:, None]
    levels, _, weights = lars_path(features.T, problem.rows.target - problem.rows.target.mean(), method="lasso")
    expected = 80 * levels[np.argmax(weights != 0, axis=1) - 1]
    importance = pool.counters["importance"][TARGET + 1 :][: len(nodes)]
    assert np.count_nonzero(importance) >= 7
    assert importance[importance > 0] == pytest.approx(expected[importance > 0], rel=1e-5)


def test_efs_has_one_model_and_a_reserve_of_other_features():
    problem = problem_of(HARD, noise=0.05)
    _, run, _, population = started(problem, "efs")
    run.advance(300_000)
    model, reserve = (texts_of(population.members[place]) for place in (MODEL, RESERVE))
    assert 0 < len(reserve) <= RESERVE_FEATURES
    assert not set(reserve) & {*model, "a", "b", "c"}


def test_efs_promotes_a_useful_feature_from_its_saved_reserve():
    text = "sin(a*b*tanh(c))"
    model, reserve = state_of(1), state_of(("abs", "a"), ("sin", ("mul", ("mul", "a", "b"), ("tanh", "c"))))
    state = model | {f"efs_{key}": np.concatenate([model[key], reserve[key]]) for key in ("nodes", "roots")}
    state["efs_lengths"] = np.array([[len(part["nodes"]), len(part["roots"])] for part in (model, reserve)])
    with_it, without = (search(problem_of(text), start, Budget(2e-5), 0, "efs")[0].best for start in (state, model))
    assert with_it.error < 1e-20 < without.error


def test_sngp_finds_a_function_of_a_transformed_variable():
    text, points = "0.05*(a + b) + 2/(1 + exp(-0.5*a - 0.5*b))", sample(300, 0, -10, 10)
    problem = Problem.regression(points, values(text, points))
    best = min((search(problem, None, Budget(0.2), seed)[0].best for seed in range(3)), key=lambda found: found.score)
    fresh = sample(200, 1, -10, 10)
    assert rms(best(fresh) - values(text, fresh)) < 1e-7


@pytest.mark.parametrize(
    ("text", "low"),
    [
        ("3 - a - 2*a*b/(1 + 0.7*a**2)", 0.1),
        ("b*a/(0.6 + a) - 0.2*b**2", 0.1),
        ("cos(a)*sin(c)/cos(b)", -3),
        ("2/a", 0.2),
    ],
)
def test_the_default_recovers_rational_and_trigonometric_laws(text, low):
    points, fresh = sample(150, 0, low, 4), sample(100, 1, -6, 8)
    problem = Problem.regression(points, values(text, points))
    best = min(
        (search(problem, None, Budget(0.3), seed, sketches=True)[0].best for seed in range(4)),
        key=lambda found: found.score,
    )
    assert best(fresh) == pytest.approx(values(text, fresh), rel=1e-6), best.expression(LEAVES)
