"""Random expressions and priors: mostly well formed, and leaning towards the limits."""

from symplant.expr import OPERATORS
from symplant.priors.statements import KINDS

NUMBERS = "0 1 2 3 0.5 .1 9 40 1e-9 1e9 1e99 1e-200 1e200 5e-324 1.7976931348623157e308 pi".split()  # noqa: SIM905
SHIFTS = ["[k]", "[k-1]", "[k-2]", "[k+1]", "[k+2]", "[k-40]", "[k-10000]"]


def expression(random, names, depth=4, shifts=True):
    def part():
        return expression(random, names, depth - 1 - random.randrange(2), shifts)

    draw = random.random()
    if depth <= 0 or draw < 0.1:
        if random.random() < 0.35:
            return random.choice(NUMBERS[: random.choice([7, None])])
        return random.choice(names) + random.choice(SHIFTS) * (shifts and random.random() < 0.08)
    if draw < 0.55:
        return f"{part()} {random.choice(['+', '-', '*', '*', '/', '**', '^'])} {part()}"
    if draw < 0.68:
        return random.choice(["(%s)", "-(%s)", "(%s)**2", "(%s)**-9"]) % part()
    if draw < 0.98:
        operator = random.choice(list(OPERATORS.values()))
        return f"{operator.name}({', '.join(part() for _ in range(operator.arity))})"
    return _large(random, names)


def _large(random, names):
    leaf = expression(random, names, 1, False)
    if random.random() < 0.5:
        chain = random.choice("+-*/").join([f"({leaf})"] * random.choice([20, 120, 240, 260]))
        return random.choice([chain, f"({chain}) {random.choice('+-*/')} ({chain})"])
    wrapper = random.choice(
        ["(%s)", "-%s", "sin(%s)", "cube(%s + 1)", "(%s)**9", "1/(X + %s)", "max(%s, 0)", "X*exp(%s)"]
    )
    for _ in range(random.choice([8, 20, 45, 55])):
        leaf = wrapper.replace("X", random.choice(names)) % leaf
    return leaf


def prior(random, outputs, names):
    def part(depth=2):
        return expression(random, names, depth)

    output = random.choice(outputs)
    subject = random.choice([output] * 3 + [f"{output} - {part()}", f"({part()})*{output}", f"{output}/({part()})"])
    if random.random() < 0.5:
        claim = f"{subject} {random.choice(['==', '<=', '>=', '<'])} {part(3)}"
    else:
        kind = random.choice(KINDS)
        arguments = [part()] if kind == "contains" else random.sample(names, random.choice([1, 2]))
        claim = f"{kind}({subject}, {', '.join(arguments)})"
    conditions = [each for _ in range(random.choice([0, 0, 1, 2, 4])) for each in _conditions(random, names)]
    return "soft: " * (random.random() < 0.15) + claim + " when " * bool(conditions) + " and ".join(conditions)


def _conditions(random, names):
    name, number, draw = random.choice(names), random.choice(NUMBERS), random.random()
    if draw < 0.02:  # each equality doubles the size of those before it
        return [
            f"{name}[k-{lag}] == {name}[k-{lag + 1}]*sin({name}[k-{lag + 1}])" for lag in range(random.randrange(40))
        ]
    if draw < 0.5:
        return [random.choice([f"-{number} <= {name} <= {number}", f"abs({name}) < {number}", f"{name} > {number}"])]
    left = name if draw < 0.85 else expression(random, names, 2)
    return [f"{left} {random.choice(['==', '==', '>=', '<'])} {expression(random, names, 2)}"]
