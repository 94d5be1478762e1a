"""The table of operators as LLVM code: switches on a node's op, with a case for each row."""

import functools
from collections.abc import Callable, Collection, Mapping
from typing import Any

from numba import types
from numba.extending import intrinsic

from symplant.base.compiling import inlined
from symplant.expr.operators import FORMS, NAMES, OPERATORS
from symplant.expr.parsing import parse
from symplant.expr.tree import Expr, call, variable

_OPERANDS = tuple(map(variable, "abc"))
_parsed = functools.cache(parse)
# By edge, which is 2*op for a node's left operand and 2*op + 1 for its right one.
EDGES = {
    2 * code + side: text
    for code, name in enumerate(NAMES)
    for side, text in enumerate(FORMS[name][1] if name in FORMS else OPERATORS[name].slopes)
}
OPS = range(len(NAMES))


@intrinsic  # type: ignore[untyped-decorator]
def value(typing_context: Any, op: Any, a: Any, b: Any, c: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        writer, known = _Writer(context, builder), dict(zip(_OPERANDS, values[1:], strict=True))
        return writer.switch(values[0], OPS, lambda op: writer.formula(_applied(NAMES[op]), known))

    return types.float64(types.int64, *[types.float64] * 3), generate


@intrinsic  # type: ignore[untyped-decorator]
def slope(typing_context: Any, edge: Any, a: Any, b: Any, c: Any, result: Any) -> Any:
    """The derivative of a node's result by one operand. Where a function's domain ends it is taken as 0."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        writer = _Writer(context, builder)

        def case(edge: int) -> Any:
            name = NAMES[edge // 2]
            known = dict(zip((*_OPERANDS, _applied(name)), values[1:], strict=True))
            found = writer.formula(_parsed(EDGES[edge]), known)
            return writer.call(_finite_or_zero, [found]) if name not in FORMS and OPERATORS[name].is_partial else found

        return writer.switch(values[0], EDGES, case)

    return types.float64(types.int64, *[types.float64] * 4), generate


def for_each(codes: Collection[int]) -> Callable[[Callable[..., None]], Any]:
    """Compile `loop(code, arguments)` once for each of the codes.

    LLVM will not lift a branch of so many ways out of a loop, and cannot vectorise the loop around it.
    This writes the switch first and inlines the loop in each case, where the code is then a constant.
    """

    def decorate(loop: Callable[..., None]) -> Any:
        def dispatch(typing_context: Any, code: Any, arguments: Any) -> Any:
            def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
                writer = _Writer(context, builder)

                def case(code: int) -> Any:
                    return writer.call(loop, [context.get_constant(types.int64, code), values[1]], signature.args)

                return writer.switch(values[0], codes, case)

            return types.none(types.int64, arguments), generate

        return intrinsic(dispatch)

    return decorate


class _Writer:
    def __init__(self, context: Any, builder: Any):
        self._context, self._builder = context, builder

    def switch(self, selector: Any, codes: Collection[int], case: Callable[[int], Any]) -> Any:
        """The result of what `case` writes for the code that is selected."""
        builder = self._builder
        blocks = {code: builder.append_basic_block() for code in codes}
        switch, done, results = builder.switch(selector, blocks[min(codes)]), builder.append_basic_block(), []
        for code, block in blocks.items():
            switch.add_case(code, block)
            builder.position_at_end(block)
            results.append((case(code), builder.block))
            builder.branch(done)
        builder.position_at_end(done)
        merged = builder.phi(results[0][0].type)
        for result, block in results:
            merged.add_incoming(result, block)
        return merged

    def formula(self, expr: Expr, known: Mapping[Expr, Any]) -> Any:
        if expr in known:
            return known[expr]
        if expr.is_constant:
            return self._context.get_constant(types.float64, expr.value)
        args, definition = [self.formula(arg, known) for arg in expr.args], OPERATORS[expr.op].value
        if isinstance(definition, str):
            return self.formula(_parsed(definition), dict(zip(_OPERANDS, args, strict=False)))
        return self.call(_compiled(expr.op), args)

    def call(self, function: Callable[..., Any], args: list[Any], kinds: tuple[Any, ...] = ()) -> Any:
        callee = types.Dispatcher(function)
        signature = callee.get_call_type(self._context.typing_context, kinds or (types.float64,) * len(args), {})
        return self._context.get_function(callee, signature)(self._builder, args)


def _applied(name: str) -> Expr:
    return _parsed(FORMS[name][0]) if name in FORMS else call(name, *_OPERANDS[: OPERATORS[name].arity])


@functools.cache
def _compiled(name: str) -> Callable[..., float]:
    return OPERATORS[name].compiled()


@inlined
def _finite_or_zero(slope: float) -> float:
    return slope if slope - slope == 0 else 0.0
