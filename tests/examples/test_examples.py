"""Each example runs as it is, and achieves what it says."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from exported import STRICT, program, run

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def example(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda name: runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")


def test_every_example_has_a_test():
    assert all(f"test_{path.stem}" in globals() for path in EXAMPLES.glob("*.py"))


def test_bag_to_c(example):
    example("bag_to_c")
    Path("main.c").write_text(
        '#include <stdio.h>\n#include "cart.c"\n'
        'int main(void) { double x = 1, u = 0.5; cart_step(&x, &u, &x); printf("%f", x); return 0; }\n'
    )
    run(program("gcc"), *STRICT, "main.c", "-lm", "-o", "main")
    assert float(run("./main")) == pytest.approx(1 + 0.05 * (2 - 1.5), abs=0.003)
    assert "Model of speed" in Path("cart.html").read_text(encoding="utf-8")


def test_casadi_mpc(example):
    assert np.max(example("casadi_mpc")["distances"]) < 0.02


def test_pendulum_controller(example):
    assert example("pendulum_controller")["outcome"].success_rate == 1
    run(program("gcc"), *STRICT, "-c", "swing_up.c")


def test_with_priors(example):
    found = example("with_priors")
    assert [status.holds for status in found["models"]["with priors"].priors] == [True] * len(found["PRIORS"])
    assert found["errors"]["with priors"] < 0.05
