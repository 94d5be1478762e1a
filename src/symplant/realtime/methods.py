"""The tableaus of the one-step methods, for every integrator of the package."""

from typing import NamedTuple

Rows = tuple[tuple[float, ...], ...]


class Method(NamedTuple):
    """A Rosenbrock method in the form of Hairer and Wanner (1996), which is a Runge-Kutta method if `gamma` is 0.

    Stage i takes the rates f at `x + sum(points[i][j]*u[j])`. For a Runge-Kutta method its increment is `u[i] = h*f`.
    Otherwise that solves `(1/(gamma*h) - J) u[i] = f + sum(feedback[i][j]*u[j])/h`, with the Jacobian J at x.
    """

    points: Rows
    weights: tuple[float, ...]  # of the increments in the step
    errors: tuple[float, ...] = ()  # of the increments in the estimate of its error
    gamma: float = 0.0
    feedback: Rows = ()


CLASSICAL = Method(((), (0.5,), (0.0, 0.5), (0.0, 0.0, 1.0)), (1 / 6, 1 / 3, 1 / 3, 1 / 6))

# Of order 5, with an error estimate of order 4 (Dormand and Prince, 1980).
_FIFTH_ORDER = (35 / 384, 0.0, 500 / 1113, 125 / 192, -2187 / 6784, 11 / 84)
DORMAND_PRINCE = Method(
    (
        (),
        (1 / 5,),
        (3 / 40, 9 / 40),
        (44 / 45, -56 / 15, 32 / 9),
        (19372 / 6561, -25360 / 2187, 64448 / 6561, -212 / 729),
        (9017 / 3168, -355 / 33, 46732 / 5247, 49 / 176, -5103 / 18656),
        _FIFTH_ORDER,
    ),
    (*_FIFTH_ORDER, 0.0),
    (71 / 57600, 0.0, -71 / 16695, 71 / 1920, -17253 / 339200, 22 / 525, -1 / 40),
)

# Of order 4, with an error estimate of order 3. Both are stiffly accurate, so a mode that is far quicker than the
# step dies out within it (Hairer and Wanner, 1996).
_FIFTH_POINT = (1.221224509226641, 6.019134481288629, 12.53708332932087, -0.6878860361058950)
RODAS = Method(
    (
        (),
        (1.544,),
        (0.9466785280815826, 0.2557011698983284),
        (3.314825187068521, 2.896124015972201, 0.9986419139977817),
        _FIFTH_POINT,
        (*_FIFTH_POINT, 1.0),
    ),
    (*_FIFTH_POINT, 1.0, 1.0),
    (0.0, 0.0, 0.0, 0.0, 0.0, 1.0),
    0.25,
    (
        (),
        (-5.6688,),
        (-2.430093356833875, -0.2063599157091915),
        (-0.1073529058151375, -9.594562251023355, -20.47028614809616),
        (7.496443313967647, -10.24680431464352, -33.99990352819905, 11.70890893206160),
        (8.083246795921522, -7.981132988064893, -31.52159432874371, 16.31930543123136, -6.058818238834054),
    ),
)

METHODS = {"runge-kutta": CLASSICAL, "dormand-prince": DORMAND_PRINCE, "rodas": RODAS}
