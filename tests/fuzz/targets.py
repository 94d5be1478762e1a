"""Each target makes one input, reads it, and uses what it gets. It returns, or raises `SymplantError`."""

import json
import math
import pickle
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
from fuzz import grammar, samples
from fuzz.mutation import NUMBERS, mutated_bytes, mutated_file, mutated_table, mutated_text, to_toml
from fuzz.samples import NAMES

import symplant
from symplant import Learner, Model, SymplantError
from symplant.base.files import sealed, unsealed
from symplant.cli.fit import fit
from symplant.cli.options import take_roles
from symplant.control.value.probing import prepare
from symplant.export.targets import target_names
from symplant.expr import derivative, parse, simplify, to_text, variable
from symplant.expr.latex import to_latex
from symplant.expr.program import Program
from symplant.expr.simplification import expand
from symplant.identification.settings import Settings
from symplant.model.summary import summary
from symplant.priors.conditions import conditions_of
from symplant.priors.statements import Scope, parse_priors

INPUT = Path("input")  # in the working folder, which the runner provides
AWKWARD = ["x", "motor rpm", "gyro[0]", "`a``b`", "θ", "rate", "k"]


def expressions(random):
    text = mutated_text(random, grammar.expression(random, AWKWARD, random.randrange(7)))
    INPUT.write_text(text, encoding="utf-8")
    expr = parse(text, random.choice([None, ["a`b", *AWKWARD], ["a`b", *AWKWARD]]))
    assert pickle.loads(pickle.dumps(expr)) == expr
    with suppress(SymplantError):  # brackets and signs may take the printed form over a limit
        printed = to_text(parse(to_text(expr)))
        assert to_text(parse(printed)) == printed
    for form in (expr, simplify(expr), expand(expr), derivative(expr, "x")):
        to_text(form, 4), to_latex(form)
        Program.compile([form], expr.variables()).jacobian(np.ones((len(expr.variables()), 2)))


def equations(random):
    sides = {state: grammar.expression(random, [*NAMES, "a"]) for state in "xv"}
    left = random.choice(["next(%s)", "rate(%s)", "%s[k+1]"])
    lines = mutated_text(random, "\n".join(f"{left % state} = {side}" for state, side in sides.items()))
    arguments = {"equations": random.choice([sides, lines, lines.splitlines()]), "states": random.choice([None, "x,v"])}
    arguments |= {"inputs": ["u"], "angles": [], "dt": 0.1, "constants": {"a": 0.5}, "substeps": 2}
    if random.random() < 0.4:
        arguments = {"equations": ""} | mutated_table(random, arguments, NAMES)
        arguments = {name: arguments[name] for name in Model.from_equations.__annotations__ if name in arguments}
    INPUT.write_text(ascii(arguments))
    _use_model(random, Model.from_equations(**arguments))


def priors(random):
    form = random.choice(["next", "next", "rate", "y"])
    outputs = {"next": ["next(x)", "next(v)", "x[k+1]"], "rate": ["rate(x)", "rate(v)"], "y": ["y"]}[form]
    lines = [mutated_text(random, grammar.prior(random, outputs, NAMES)) for _ in range(random.choice([1, 1, 2]))]
    content = "\n".join(lines).encode()
    INPUT.write_bytes(mutated_bytes(random, content) if random.random() < 0.1 else content)
    # The comment keeps a statement from being taken for the name of a file.
    source = random.choice([INPUT, [f"{line} #" for line in lines]])
    scope = Scope(form, tuple(NAMES), ("x", "v") * (form != "y"), random.choice([samples.RANGES] * 5 + [{}]))
    for prior in parse_priors(source, scope):
        for condition in conditions_of(prior, list(map(variable, NAMES)), scope):
            condition.program(np.ones((len(condition.box), 2)))
    if form != "y" and random.random() < 0.25:
        model = samples.CONTINUOUS if form == "rate" else random.choice([samples.DISCRETE, samples.LAGGED])
        list(map(str, replace(model, ranges=scope.ranges).check(source)))


def tasks(random):
    model, task = random.choice(samples.MODELS), random.choice([samples.TASK, samples.TIMED_TASK])
    if random.random() < 0.2:
        INPUT.write_text(ascii(source := mutated_table(random, task, NAMES)))
    else:
        (source := INPUT).write_bytes(mutated_file(random, task, NAMES, to_toml))
    process = prepare(model, source)
    points = math.prod(len(axis.knots(axis.points or 7, True)) for axis in process.axes)
    if points * len(process.actions) * process.task.steps < 2e5:  # beyond that, it is slow because it asks for much
        _use_policy(random, symplant.design_controller(model, source, "fuzzy", effort=0.001, jobs=1))


def settings(random):
    """Up to where the log is read. Nothing is run, so no setting names a file or a cluster that is then used."""
    INPUT.write_bytes(mutated_file(random, samples.SETTINGS, NAMES, to_toml))
    options = dict(fit.make_context("fit", ["log.csv", "--settings", str(INPUT)]).params)
    del options["logs"], options["output"]
    roles, checked = take_roles(options), Settings.of(options)
    checked.orders(roles), checked.delays(roles)


def models(random):
    INPUT.write_bytes(mutated_file(random, random.choice(samples.model_documents()), NAMES, json.dumps))
    _use_model(random, symplant.load(INPUT))


def policies(random):
    INPUT.write_bytes(mutated_file(random, random.choice(samples.policy_documents()), NAMES, json.dumps))
    _use_policy(random, symplant.load(INPUT))


def trackers(random):
    """A task for one, or its file."""
    if random.random() < 0.8:
        INPUT.write_bytes(mutated_file(random, random.choice(samples.tracker_documents()), NAMES, json.dumps))
        design = symplant.load(INPUT)
    else:
        INPUT.write_bytes(mutated_file(random, samples.TRACKING_TASK, NAMES, to_toml))
        design = symplant.design_controller(random.choice(samples.MODELS), INPUT, random.choice(["mpc", "lqr", "pid"]))
    control, count = design.controller(), len(design.states)
    low, high = np.transpose([own.range for own in design.task.inputs.values()])
    for _ in range(4):
        inputs = control([random.choice([0.3, -1, 1e5, 1e300, math.nan]) for _ in range(count)])
        assert np.all((low <= inputs) & (inputs <= high))
    uses = [lambda: design.evaluate(steps=3).to_dict(), lambda: str(design), lambda: symplant.export_code(design, "c")]
    _use(random, design, uses)


def checkpoints(random):
    """Most are sealed anew, or the checksum would refuse them all."""
    line, _, rows = bytes(unsealed(samples.checkpoint())).partition(b"\n")
    if random.random() < 0.7:
        header = json.loads(line)
        model = header.pop("model") if random.random() < 0.6 else None  # whose many entries would draw the damage
        line = mutated_file(random, header, NAMES, lambda table: json.dumps({"model": model} | table))
    elif random.random() < 0.5:
        rows = mutated_bytes(random, rows)
    else:
        place, number = random.randrange(len(rows) // 41) * 41 + 8 * random.randrange(5), random.choice(NUMBERS[16:])
        rows = rows[:place] + np.float64(number).tobytes() + rows[place + 8 :]
    content = sealed(line + b"\n" + rows)
    INPUT.write_bytes(mutated_bytes(random, content) if random.random() < 0.1 else content)
    Path("state").write_bytes(INPUT.read_bytes())
    learner = Learner("x,v", "u", checkpoint="state", **samples.LEARNER)
    str(learner.model), learner.set_aside, learner.changes
    learner.add(samples.stream(random.choice([1, 1, 1, 20])))
    learner.close(learn=False)


def _use_model(random, model):
    log, state, inputs = samples.log_for(model), np.ones(len(model.states)), np.ones(len(model.inputs))
    uses = [
        lambda: (summary(model), model._repr_latex_()),
        lambda: (model.step(state, inputs), model.step([state] * 2, inputs)),
        lambda: (model.simulate(log), model.band(log)),
        lambda: str(model.evaluate(log)),
        lambda: model.order < 100 and model.linearize(state, inputs),  # the result has the square of that size
        lambda: model.pick(1),
        lambda: symplant.excite(model, dict.fromkeys(model.inputs, (-1, 1)), rows=16, effort=0.05),
        lambda: symplant.export_code(model, random.choice(target_names())),
    ]
    _use(random, model, uses)


def _use_policy(random, policy):
    states = np.array([[random.choice([0.3, -1, 1e300, math.nan]) for _ in policy.states] for _ in range(3)])
    uses = [
        lambda: (policy(np.zeros(len(policy.states))), policy(states[0])),
        lambda: (policy.value(states), policy(states)),
        lambda: policy.controller()(np.zeros(len(policy.process.model.states))),
        lambda: policy.evaluate(steps=3).to_dict(),
        lambda: symplant.export_code(policy, random.choice(["python", "c"])),
    ]
    _use(random, policy, uses)


def _use(random, subject, uses):
    """Any use may be refused, but what was accepted has to survive a file."""
    for use in random.sample(uses, 3):
        with suppress(SymplantError):
            use()
    once = _reloaded(subject)  # which may be written more simply, as -x for -(1*x)
    assert (once.states, once.inputs, once.dt) == (subject.states, subject.inputs, subject.dt)
    assert str(_reloaded(once)) == str(once)


def _reloaded(subject):
    subject.save("again.json")
    try:
        return symplant.load("again.json")
    except SymplantError as error:
        raise AssertionError(f"a saved file was refused: {error}") from error


TARGETS = {
    target.__name__: target
    for target in (expressions, equations, priors, tasks, settings, models, policies, trackers, checkpoints)
}
