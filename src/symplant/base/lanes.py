"""A number for each of several lanes, as one value in a kernel. Its arithmetic uses the processor's vector units.

Kernels write `a*b + c` on such values as they would on floats. A loop over the lanes would be vectorised too, but
the checks before each short loop cost more than the arithmetic in it.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typeconv import Conversion
from numba.extending import intrinsic, lower_builtin, lower_cast, models, register_model, type_callable

from symplant.base.arrays import Floats

WIDTH = 16
QUAD = 4  # the values that `scatter` writes at a time
Lanes = Any  # in a kernel: a float, or a truth value, for each lane
KEPT = np.int64(-1).view(np.float64)  # all of its bits are set
_LINE = 8  # floats in a line of the cache

_DOUBLE, _INDEX = ir.DoubleType(), ir.IntType(32)
_VECTOR = ir.VectorType(_DOUBLE, WIDTH)


def lane_array(*shape: int) -> Floats:
    """Zeros with a last axis of lanes, which begin on a line of the cache."""
    size = WIDTH * int(np.prod(shape))
    room = np.zeros(size + _LINE)
    first = -(room.ctypes.data // room.itemsize) % _LINE
    return room[first : first + size].reshape(*shape, WIDTH)


def padded_table(rows: int, width: int) -> Floats:
    """Uninitialised, with room around it for `load` to reach beyond the ends of any row."""
    return np.empty(rows * width + 2 * WIDTH)[WIDTH:-WIDTH].reshape(rows, width)


class _Numbers(types.Type):
    def __init__(self) -> None:
        super().__init__("lanes")

    def can_convert_from(self, context: Any, other: Any) -> Any:
        return Conversion.safe if isinstance(other, types.Float) else None

    def unify(self, context: Any, other: Any) -> Any:
        return self if isinstance(other, types.Float) else None


class _Truths(types.Type):
    def __init__(self) -> None:
        super().__init__("truths")

    def can_convert_from(self, context: Any, other: Any) -> Any:
        """Numba takes a sum that begins as a plain zero for a float at first, and so a test of it for a plain truth."""
        return Conversion.safe if isinstance(other, types.Boolean) else None

    def unify(self, context: Any, other: Any) -> Any:
        return self if isinstance(other, types.Boolean) else None


class _View(types.Type):
    def __init__(self, axes: int):
        self.axes = axes
        super().__init__(f"lanes[{axes}]")


_NUMBERS, _TRUTHS = _Numbers(), _Truths()
register_model(_Numbers)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))
register_model(_Truths)(lambda manager, kind: models.PrimitiveModel(manager, kind, ir.VectorType(ir.IntType(1), WIDTH)))


@register_model(_View)
class _ViewModel(models.StructModel):
    def __init__(self, manager: Any, kind: _View):
        members = [("data", types.CPointer(types.float64)), ("shape", types.UniTuple(types.intp, kind.axes))]
        super().__init__(manager, kind, members)


def _spread(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    """A plain number counts the same in every lane."""
    if isinstance(kind, _Numbers):
        return value
    first = builder.insert_element(_VECTOR(None), context.cast(builder, value, kind, types.float64), _INDEX(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_INDEX, WIDTH)(None))


lower_cast(types.Float, _Numbers)(lambda context, builder, kind, _, value: _spread(context, builder, kind, value))


def _define(functions: list[Any], result: Any, emit: Callable[..., Any]) -> None:
    """An operation on two values, of which one may be a plain number."""

    def typer(a: Any, b: Any) -> Any:
        is_numeric = all(isinstance(kind, _Numbers | types.Number) for kind in (a, b))
        return result if is_numeric and _NUMBERS in (a, b) else None

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return emit(builder, *(_spread(context, builder, *pair) for pair in zip(signature.args, values, strict=True)))

    for function in functions:
        type_callable(function)(lambda context: typer)
        for kinds in ((_Numbers, _Numbers), (_Numbers, types.Number), (types.Number, _Numbers)):
            lower_builtin(function, *kinds)(lower)


def _arithmetic(name: str) -> Callable[..., Any]:
    return lambda builder, a, b: getattr(builder, name)(a, b, flags=("contract",))


def _comparison(sign: str) -> Callable[..., Any]:
    return lambda builder, a, b: builder.fcmp_ordered(sign, a, b)


for _name, _instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    _define([getattr(operator, _name), getattr(operator, f"i{_name}")], _NUMBERS, _arithmetic(_instruction))
for _name, _sign in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "=="}.items():
    _define([getattr(operator, _name)], _TRUTHS, _comparison(_sign))
for _function, _instruction in {operator.and_: "and_", operator.or_: "or_"}.items():
    type_callable(_function)(lambda context: lambda a, b: _TRUTHS if a == b == _TRUTHS else None)
    lower_builtin(_function, _Truths, _Truths)(
        lambda context, builder, signature, values, name=_instruction: getattr(builder, name)(*values)
    )


def _intrinsic(result: Any, emit: Callable[..., Any], *kinds: Any) -> Any:
    return result(*kinds), lambda context, builder, signature, values: emit(builder, *values)


def _call(builder: Any, name: str, value: Any) -> Any:
    kind = ir.FunctionType(_VECTOR, [_VECTOR])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v{WIDTH}f64"), [value])


@intrinsic  # type: ignore[untyped-decorator]
def loops_are_short(context: Any) -> Any:
    """Keep the compiler from unrolling the loops of the kernel that calls this."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        builder.function.attributes.add("optsize")
        return context.get_dummy_value()

    return types.none(), generate


@intrinsic  # type: ignore[untyped-decorator]
def where(context: Any, condition: Any, a: Any, b: Any) -> Any:
    return _intrinsic(_NUMBERS, lambda builder, *values: builder.select(*values), _TRUTHS, _NUMBERS, _NUMBERS)


@intrinsic  # type: ignore[untyped-decorator]
def larger(context: Any, a: Any, b: Any) -> Any:
    """Where either is NaN, it is the second."""

    def emit(builder: Any, a: Any, b: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", a, b), a, b)

    return _intrinsic(_NUMBERS, emit, _NUMBERS, _NUMBERS)


@intrinsic  # type: ignore[untyped-decorator]
def magnitude(context: Any, a: Any) -> Any:
    return _intrinsic(_NUMBERS, lambda builder, value: _call(builder, "fabs", value), _NUMBERS)


@intrinsic  # type: ignore[untyped-decorator]
def root(context: Any, a: Any) -> Any:
    return _intrinsic(_NUMBERS, lambda builder, value: _call(builder, "sqrt", value), _NUMBERS)


@intrinsic  # type: ignore[untyped-decorator]
def in_any_lane(context: Any, condition: Any) -> Any:
    def emit(builder: Any, truths: Any) -> Any:
        bits = builder.bitcast(truths, ir.IntType(WIDTH))
        return builder.icmp_unsigned("!=", bits, bits.type(0))

    return _intrinsic(types.boolean, emit, _TRUTHS)


@intrinsic  # type: ignore[untyped-decorator]
def first_lane(context: Any, a: Any) -> Any:
    return _intrinsic(types.float64, lambda builder, value: builder.extract_element(value, _INDEX(0)), _NUMBERS)


@intrinsic  # type: ignore[untyped-decorator]
def lanes(context: Any, array: Any) -> Any:
    """A contiguous array whose last axis is the lanes, as one of such values. Its indices are never checked."""
    view = _View(array.ndim - 1)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        source, made = (
            context.make_array(array)(context, builder, values[0]),
            cgutils.create_struct_proxy(view)(context, builder),
        )
        made.data, made.shape = (
            source.data,
            cgutils.pack_array(builder, cgutils.unpack_tuple(builder, source.shape)[:-1]),
        )
        return made._getvalue()

    return (view(array), generate) if array.layout == "C" else None


def _address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    view, kinds = cgutils.create_struct_proxy(signature.args[0])(context, builder, values[0]), signature.args[1]
    is_tuple = isinstance(kinds, types.BaseTuple)
    indices = zip(cgutils.unpack_tuple(builder, values[1]), kinds, strict=True) if is_tuple else [(values[1], kinds)]
    place = context.get_constant(types.intp, 0)
    for (index, kind), size in zip(indices, cgutils.unpack_tuple(builder, view.shape), strict=True):
        place = builder.add(builder.mul(place, size), context.cast(builder, index, kind, types.intp))
    return _as_vector(builder, view.data, builder.mul(place, place.type(WIDTH)), _VECTOR)


def _as_vector(builder: Any, data: Any, offset: Any, kind: Any) -> Any:
    return builder.bitcast(builder.gep(data, [offset]), kind.as_pointer())


type_callable(operator.getitem)(lambda context: lambda view, index: _NUMBERS if isinstance(view, _View) else None)
type_callable(operator.setitem)(
    lambda context: lambda view, index, value: types.none if isinstance(view, _View) else None
)


@lower_builtin(operator.getitem, _View, types.Any)  # type: ignore[untyped-decorator]
def _get(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return builder.load(_address(context, builder, signature, values), align=8)


@lower_builtin(operator.setitem, _View, types.Any, types.Any)  # type: ignore[untyped-decorator]
def _set(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    value = _spread(context, builder, signature.args[2], values[2])
    builder.store(value, _address(context, builder, signature, values), align=8)
    return context.get_dummy_value()


def _in_table(context: Any, builder: Any, kind: Any, table: Any, row: Any, column: Any, vector: Any) -> Any:
    array = context.make_array(kind)(context, builder, table)
    offset = builder.add(builder.mul(row, cgutils.unpack_tuple(builder, array.shape)[1]), column)
    return _as_vector(builder, array.data, offset, vector)


@intrinsic  # type: ignore[untyped-decorator]
def load(context: Any, table: Any, row: Any, column: Any, mask: Any) -> Any:
    """The neighbouring entries of a `padded_table`, from this one on; and zeros where the mask is not `KEPT`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        bits = ir.VectorType(ir.IntType(64), WIDTH)
        loaded = builder.load(_in_table(context, builder, table, values[0], values[1], values[2], bits), align=8)
        return builder.bitcast(builder.and_(loaded, builder.bitcast(values[3], bits)), _VECTOR)

    return _NUMBERS(table, types.intp, types.intp, _NUMBERS), generate


@intrinsic  # type: ignore[untyped-decorator]
def scatter(context: Any, table: Any, rows: Any, column: Any, a: Any, b: Any, c: Any, d: Any) -> Any:
    """Write four values side by side into a table, each lane into its row."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        def shuffled(first: Any, second: Any, places: list[int]) -> Any:
            return builder.shuffle_vector(first, second, ir.VectorType(_INDEX, len(places))(places))

        places = context.make_array(rows)(context, builder, values[1]).data
        for lane in range(0, WIDTH, QUAD):
            a, b, c, d = (shuffled(value, value, list(range(lane, lane + QUAD))) for value in values[3:])
            pairs = [[shuffled(*two, [odd, 4 + odd, 2 + odd, 6 + odd]) for two in ((a, b), (c, d))] for odd in (0, 1)]
            for place in range(QUAD):
                row, half = builder.load(builder.gep(places, [_INDEX(lane + place)])), 2 * (place // 2)
                quad = shuffled(pairs[place % 2][0], pairs[place % 2][1], [half, half + 1, half + 4, half + 5])
                builder.store(quad, _in_table(context, builder, table, values[0], row, values[2], quad.type), align=8)
        return context.get_dummy_value()

    return types.none(table, rows, types.intp, *[_NUMBERS] * QUAD), generate
