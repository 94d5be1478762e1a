"""Small systems with known equations."""

import numpy as np

import symplant

QUICK = {"effort": 0.25, "jobs": 1}


def drive(step, rows=300, start=0.0, noise=0.0, seed=0, hold=1, history=1):
    """Columns x and u of `x[k+1] = step(x[:k+1], u[:k+2])`, with u uniform in [-1, 1]."""
    random = np.random.default_rng(seed)
    u = np.repeat(random.uniform(-1, 1, rows), hold)[:rows]
    x = np.full(rows, float(start))
    for k in range(history - 1, rows - 1):
        x[k + 1] = step(x[: k + 1], u[: k + 2])
    return {"x": x + noise * random.normal(size=rows), "u": u}


def first_order(rows=200, pole=0.8, gain=0.5, **options):
    return drive(lambda x, u: pole * x[-1] + gain * u[-2], rows, **options)


def log_of(columns, **roles):
    return symplant.read(columns, **{"states": "x", "inputs": "u", "dt": 0.1} | roles)


def write_csv(path, columns):
    lines = [",".join(columns), *(",".join(map(str, row)) for row in zip(*columns.values(), strict=True))]
    path.write_text("\n".join(lines) + "\n", encoding="utf-8")
    return path
