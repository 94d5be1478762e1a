"""The real-time code in another language, specialised to one estimator or controller.

Each function is written out for the very data that it is called with. Sizes and settings then become literals, branches
that cannot be taken are left out, and the fields of all named tuples become tables and one flat memory, `m`.
"""

import ast
import functools
import inspect
import itertools
import math
import operator
import re
import textwrap
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, get_type_hints

import numpy as np

from symplant.export.dialects import Definition, Dialect
from symplant.export.statements import Writer
from symplant.realtime import functions
from symplant.realtime.algebra import CHANGES

_CHOICE, _OR, _AND, _COMPARISON, _SUM, _PRODUCT, _SIGNED, _ATOM = range(8)
_BINARY: dict[type, tuple[str, int, Callable[[Any, Any], Any]]] = {
    ast.Add: ("+", _SUM, operator.add),
    ast.Sub: ("-", _SUM, operator.sub),
    ast.Mult: ("*", _PRODUCT, operator.mul),
    ast.Div: ("/", _PRODUCT, operator.truediv),
    ast.Lt: ("<", _COMPARISON, operator.lt),
    ast.LtE: ("<=", _COMPARISON, operator.le),
    ast.Gt: (">", _COMPARISON, operator.gt),
    ast.GtE: (">=", _COMPARISON, operator.ge),
    ast.Eq: ("==", _COMPARISON, operator.eq),
    ast.NotEq: ("!=", _COMPARISON, operator.ne),
}
_LIBRARY: list[Any] = [abs, min, max, int, float, math.sqrt, math.isfinite, np.rint]


@dataclass(frozen=True)
class Value:
    """A scalar or an array in the other language."""

    text: str
    is_whole: bool = False  # truth values count as whole numbers
    tightness: int = _ATOM
    known: Any = None  # the number, if it is known at design time
    shape: tuple[int, ...] = ()
    indices: tuple["Value", ...] = ()  # those that a row of a larger array already has
    is_table: bool = False


@dataclass(frozen=True)
class _Part:
    """A named tuple of the real-time code, and the name of the field that holds it."""

    name: str
    data: Any


@dataclass
class Translation:
    """Gathers the functions that `call` needs, callees first, and the arrays that those use."""

    dialect: Dialect
    writer: Writer
    tables: dict[str, np.ndarray[Any, Any]] = field(default_factory=dict)
    memory: dict[str, np.ndarray[Any, Any]] = field(default_factory=dict)
    definitions: list[str] = field(default_factory=list)
    _arrays: dict[int, Value] = field(default_factory=dict)
    _written: dict[tuple[Any, ...], Definition] = field(default_factory=dict)
    _given: list[Any] = field(default_factory=list)  # kept alive, since they are known by their identities

    def call(self, function: Any, *arguments: Any) -> str:
        """The text of a call. An argument is a named tuple or a `Value`."""
        self._given += arguments
        own = [each if isinstance(each, Value) else _Part(type(each).__name__.lower(), each) for each in arguments]
        return self.called(function, own)[0].text

    def array(self, part: Any, name: str) -> str:
        """How the code refers to this field of a named tuple."""
        found = self.member(_Part(type(part).__name__.lower(), part), name)
        assert isinstance(found, Value)
        return found.text

    @property
    def text(self) -> str:
        return self.dialect.between_functions.join(self.definitions)

    @property
    def used_tables(self) -> dict[str, np.ndarray[Any, Any]]:
        """Of some only the size was asked for."""
        words = set(re.findall(r"[\w.]+", self.text))
        spelt = functools.partial(self.dialect.table.format, prefix=self.writer.prefix)
        return {name: table for name, table in self.tables.items() if spelt(name) in words}

    def member(self, part: _Part, name: str) -> "Value | _Part":
        value, flat = getattr(part.data, name), f"{part.name}_{name}"
        if isinstance(value, tuple):
            return _Part(flat if isinstance(value, functions.Function) else type(value).__name__.lower(), value)
        if not isinstance(value, np.ndarray):
            return self.literal(value)
        if id(value) not in self._arrays:
            is_table = CHANGES not in getattr(
                get_type_hints(type(part.data), include_extras=True)[name], "__metadata__", ()
            )
            flat = _unused(flat, self.tables.keys() | self.memory.keys())
            (self.tables if is_table else self.memory)[flat] = value
            text = (
                self.dialect.table.format(flat, prefix=self.writer.prefix)
                if is_table
                else self.dialect.memory.format(flat)
            )
            self._arrays[id(value)] = Value(text, value.dtype.kind == "i", shape=value.shape, is_table=is_table)
        return self._arrays[id(value)]

    def literal(self, number: Any) -> Value:
        number = float(number) if isinstance(number, float) else int(number)
        text = self.dialect.infinity if abs(number) == math.inf else repr(abs(number))
        return Value("-" * (number < 0) + text, isinstance(number, int), _SIGNED if number < 0 else _ATOM, number)

    def spelt(self, value: Value) -> str:
        if not value.indices:
            return value.text
        return self.dialect.subscript(value.text, [self.spelt(own) for own in value.indices], len(value.shape))

    def called(self, function: Any, arguments: Sequence["Value | _Part"]) -> tuple[Value, list[str]]:
        """The call, and what it changes. The text is empty if the function has nothing to do."""
        source = getattr(function, "py_func", function)
        passed = [own for own in arguments if isinstance(own, Value)]
        texts = list(map(self.spelt, passed))
        if function is functions.evaluate or function is functions.evaluate_rows:
            assert isinstance(arguments[0], _Part)
            return self._evaluated(arguments[0], passed, texts), texts[1:]
        if spelling := self.dialect.spellings.get(source.__name__):
            sizes = [own.shape[0] for own in passed if own.shape]
            return Value(spelling.format(*texts, size=min(sizes)), source.__annotations__["return"] is bool), []
        kinds = (
            id(own.data) if isinstance(own, _Part) else (own.is_whole, own.shape, own.is_table) for own in arguments
        )
        if (key := (source, *kinds)) not in self._written:
            self._written[key] = self._defined(source, arguments)
        own = self._written[key]
        if not own.body:
            return Value("") if own.constant is None else self.literal(own.constant), []
        texts = ["m"] * own.takes_memory + texts
        changed = [text for text, parameter in zip(texts, own.names, strict=True) if parameter in own.changed]
        return Value(f"{own.name}({', '.join(texts)})", bool(own.returns_whole)), changed

    def _defined(self, source: Any, arguments: Sequence["Value | _Part"]) -> Definition:
        tree, body = _tree_of(source), _Body(self, source.__globals__)
        parameters = {}
        for name, own in zip((each.arg for each in tree.args.args), arguments, strict=True):
            if isinstance(own, Value):
                own = parameters[name] = Value(name, own.is_whole, shape=own.shape, is_table=own.is_table)
            body.names[name] = own
        lines = body.function(tree)
        constant = body.last_result if lines and lines[0].startswith("return") else None
        lines = lines if constant is None else []
        stem = self.dialect.function.format(source.__name__.strip("_"), prefix=self.writer.prefix)
        twins = sum(key[0].__name__.strip("_") == source.__name__.strip("_") for key in self._written)
        definition = Definition(
            stem + f"_{twins + 1}" * bool(twins),
            inspect.getdoc(source) or "",
            any(isinstance(own, _Part) for own in arguments),
            {name: (own.is_whole, own.shape, own.is_table) for name, own in parameters.items()},
            body.variables,
            body.returns_whole,
            body.changed,
            lines,
            constant,
        )
        self.definitions += [self.dialect.define(definition)] if lines else []
        return definition

    def _evaluated(self, part: _Part, arrays: list[Value], texts: list[str]) -> Value:
        if not part.data.results:
            return Value("")
        if (key := (functions.Function, id(part.data))) not in self._written:
            stem = self.dialect.function.format(part.name, prefix=self.writer.prefix)
            name = _unused(stem, {definition.name for definition in self._written.values()})
            writer = replace(self.writer, language=self.dialect.language(len(arrays[0].shape) > 1), constants={})
            body = writer.body({"at": part.data.arguments}, {"out": part.data.results}).splitlines()
            parameters = {"at": (False, (1,), True), "out": (False, (1,), False)}
            self._written[key] = Definition(name, "", False, parameters, {}, None, {"out"}, body)
            self.definitions.append(self.dialect.define(self._written[key]))
        return Value(
            (self.dialect.by_rows if len(arrays[0].shape) > 1 else "{}({}, {})").format(
                self._written[key].name, *texts, rows=arrays[0].shape[0]
            )
        )


def _unused(name: str, taken: Collection[str]) -> str:
    """Two named tuples of one kind have fields of the same names."""
    return next(new for count in itertools.count(1) if (new := f"{name}_{count}" if count > 1 else name) not in taken)


@functools.cache
def _tree_of(function: Any) -> ast.FunctionDef:
    tree = ast.parse(textwrap.dedent(inspect.getsource(function))).body[0]
    assert isinstance(tree, ast.FunctionDef)
    return tree


class _Body:
    """The statements of one function. What the real-time code may not use is an error in that code."""

    def __init__(self, translation: Translation, scope: dict[str, Any]):
        self._whole, self._dialect, self._scope = translation, translation.dialect, scope
        self.names: dict[str, Value | _Part] = {}
        self.variables: dict[str, bool] = {}
        self.changed: set[str] = set()
        self.returns_whole: bool | None = None
        self.last_result: float | None = None
        self._assigned_once: set[str] = set()

    def function(self, tree: ast.FunctionDef) -> list[str]:
        stored = [node.id for node in ast.walk(tree) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)]
        self._assigned_once = {name for name in stored if stored.count(name) == 1 and name not in self.names}
        return self._block(tree.body[ast.get_docstring(tree) is not None :])

    def _block(self, statements: Sequence[ast.stmt]) -> list[str]:
        lines: list[str] = []
        for statement in statements:
            lines += self._statement(statement)
            if lines and lines[-1].split()[0].rstrip(";") in ("return", "break", "continue") and lines[-1][0] != " ":
                break
        return lines

    def _statement(self, node: ast.stmt) -> list[str]:
        dialect = self._dialect
        match node:
            case ast.Assign([ast.Tuple(targets)], ast.Tuple(values)):
                own = {each.id for each in targets if isinstance(each, ast.Name)}
                assert not any(isinstance(each, ast.Name) and each.id in own for each in ast.walk(node.value))
                return [line for pair in zip(targets, values, strict=True) for line in self._assigned(*pair)]
            case ast.Assign([target], value):
                return self._assigned(target, value)
            case ast.AugAssign(target, op, value):
                return self._assigned(target, value, _BINARY[type(op)][0])
            case ast.Expr(ast.Call() as call):
                made, changed = self._call(call)
                return [dialect.call(made.text, changed, None)] if made.text and made.known is None else []
            case ast.Return(None):
                return [dialect.bare.format("return")]
            case ast.Return(ast.expr() as result):
                found = self._scalar(result)
                self.last_result = found.known
                self.returns_whole = found.is_whole and self.returns_whole is not False
                return dialect.returned.format(found.text).splitlines()
            case ast.Break() | ast.Continue():
                return [dialect.bare.format(type(node).__name__.lower())]
            case ast.If(test, body, orelse):
                if (condition := self._scalar(test)).known is not None:
                    return self._block(body if condition.known else orelse)
                first, second = self._block(body), self._block(orelse)
                if not first and second:
                    condition, first, second = self._negated(condition), second, []
                return dialect.branch(condition.text, first, second) if first else []
            case ast.For(ast.Name(name), ast.Call(ast.Name("range"), bounds), body):
                return self._loop(name.strip("_") or "repeat", list(map(self._scalar, bounds)), body)
        raise NotImplementedError(ast.unparse(node))

    def _loop(self, name: str, bounds: list[Value], body: list[ast.stmt]) -> list[str]:
        first, stop = bounds[:2] if len(bounds) > 1 else (self._whole.literal(0), bounds[0])
        step = bounds[2].known if len(bounds) > 2 else 1
        if first.known is not None and stop.known is not None and not range(first.known, stop.known, step):
            return []
        self.names[name] = Value(name, True)
        lines = self._block(body)
        del self.names[name]
        return self._dialect.loop(name, first.text, _held(stop, _SUM), step, lines) if lines else []

    def _assigned(self, target: ast.expr, node: ast.expr, sign: str = "") -> list[str]:
        value, changed = self._call(node) if isinstance(node, ast.Call) else (self._value(node), [])
        if isinstance(target, ast.Name) and not sign:
            if (
                isinstance(value, _Part)
                or value.shape
                or (value.known is not None and target.id in self._assigned_once)
            ):
                self.names[target.id] = value
                return []
            if target.id not in self.names or target.id in self._assigned_once:
                self.names[target.id], self.variables[target.id] = Value(target.id, value.is_whole), value.is_whole
        left = self._value(target)
        assert isinstance(left, Value) and isinstance(value, Value) and (value.is_whole or not left.is_whole)
        place, value = self._whole.spelt(left), self._element(value)
        self._note_changes([place] if left.indices else [])
        value = value if left.is_whole else self._real(value)
        if sign:
            return [self._dialect.updated.format(place, sign, value.text)]
        return [self._dialect.call(value.text, changed, place)]

    def _note_changes(self, places: Sequence[str]) -> None:
        self.changed |= {place.partition(".")[0].partition("(")[0] for place in places}

    def _scalar(self, node: ast.expr) -> Value:
        value = self._value(node)
        assert isinstance(value, Value) and not value.shape, ast.unparse(node)
        return self._element(value)

    def _element(self, value: Value) -> Value:
        return Value(self._whole.spelt(value), value.is_whole) if value.indices and not value.shape else value

    def _value(self, node: ast.expr) -> Value | _Part:
        match node:
            case ast.Constant(number):
                return self._whole.literal(number)
            case ast.Name(name):
                return self.names[name] if name in self.names else self._whole.literal(self._scope[name])
            case ast.Attribute(ast.Name("math"), "inf"):
                return self._whole.literal(math.inf)
            case ast.Attribute(owner, name) if isinstance(part := self._value(owner), _Part):
                return self._whole.member(part, name)
            case ast.Subscript(ast.Attribute(owner, "shape"), ast.Constant(int(axis))):
                return self._whole.literal(self._shape(owner)[axis])
            case ast.Subscript(owner, index) if isinstance(array := self._value(owner), Value):
                indices = tuple(map(self._scalar, index.elts if isinstance(index, ast.Tuple) else [index]))
                return replace(array, shape=array.shape[len(indices) :], indices=array.indices + indices)
            case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]):
                return self._binary(type(op), self._scalar(left), self._scalar(right))
            case ast.UnaryOp(ast.Not(), operand):
                return self._negated(self._scalar(operand))
            case ast.UnaryOp(ast.USub(), operand):
                if (own := self._scalar(operand)).known is not None:
                    return self._whole.literal(-own.known)
                return Value(f"-{_held(own, _ATOM)}", own.is_whole, _SIGNED)
            case ast.BoolOp(op, values):
                return self._logical(isinstance(op, ast.Or), values)
            case ast.IfExp(test, body, orelse):
                if (condition := self._scalar(test)).known is not None:
                    return self._value(body if condition.known else orelse)
                pair = self._alike(self._scalar(body), self._scalar(orelse))
                texts = (_held(own, _OR) for own in (condition, *pair))
                return Value(self._dialect.choice.format(*texts), pair[0].is_whole, _CHOICE)
            case ast.Call():
                value, changed = self._call(node)
                assert not changed or not self._dialect.copies_arguments, ast.unparse(node)
                return value
        raise NotImplementedError(ast.unparse(node))

    def _shape(self, node: ast.expr) -> tuple[int, ...]:
        array = self._value(node)
        assert isinstance(array, Value)
        return array.shape

    def _call(self, node: ast.Call) -> tuple[Value, list[str]]:
        if ast.unparse(node.func) == "len":
            return self._whole.literal(self._shape(node.args[0])[0]), []
        first, *rest = ast.unparse(node.func).split(".")
        function = functools.reduce(getattr, rest, self._scope.get(first) or self._scope["__builtins__"][first])
        if function in _LIBRARY:
            return self._library(function, self._alike(*map(self._scalar, node.args))), []
        arguments = [own if isinstance(own, _Part) else self._element(own) for own in map(self._value, node.args)]
        value, changed = self._whole.called(function, arguments)
        # A spelling of the language's own writes into its last argument.
        is_spelt = function.__name__ in self._dialect.spellings
        self._note_changes([last.text] if is_spelt and isinstance(last := arguments[-1], Value) else changed)
        return value, changed

    def _library(self, function: Any, operands: Sequence[Value]) -> Value:
        if all(own.known is not None for own in operands):
            return self._whole.literal(function(*(own.known for own in operands)))
        if function is float:
            return self._real(operands[0])
        is_whole = function in (int, math.isfinite) or (function in (min, max) and operands[0].is_whole)
        spelling = self._dialect.library[function.__name__ + "_whole" * (is_whole and function in (min, max))]
        self._whole.writer.needed.update([function.__name__] if "{prefix}" in spelling else [])
        return Value(spelling.format(*(own.text for own in operands), prefix=self._whole.writer.prefix), is_whole)

    def _binary(self, op: type, left: Value, right: Value) -> Value:
        sign, tightness, function = _BINARY[op]
        if left.known is not None and right.known is not None:
            return self._whole.literal(function(left.known, right.known))
        left, right = (self._real(left), self._real(right)) if sign == "/" else self._alike(left, right)
        if right.known == (0 if tightness == _SUM else 1) and tightness != _COMPARISON:
            return left
        if (sign, left.known) in (("+", 0), ("*", 1)):
            return right
        sign = self._dialect.unequal if sign == "!=" else sign
        text = f"{_held(left, max(tightness, _SUM))}{sign if tightness == _PRODUCT else f' {sign} '}"
        return Value(
            text + _held(right, _ATOM if right.tightness == _SIGNED else tightness + 1),
            left.is_whole or tightness == _COMPARISON,
            tightness,
        )

    def _logical(self, is_or: bool, nodes: Sequence[ast.expr]) -> Value:
        unknown = []
        for node in nodes:
            if (own := self._scalar(node)).known is None:
                unknown.append(own)
            elif bool(own.known) == is_or:
                return own
        if len(unknown) < 2:
            return unknown[0] if unknown else self._whole.literal(not is_or)
        between = self._dialect.either if is_or else self._dialect.both
        return Value(between.join(_held(own, _COMPARISON) for own in unknown), True, _OR if is_or else _AND)

    def _negated(self, value: Value) -> Value:
        if value.known is not None:
            return self._whole.literal(not value.known)
        return Value(self._dialect.negation + _held(value, _ATOM), True, _COMPARISON)

    def _alike(self, *values: Value) -> Sequence[Value]:
        return values if all(own.is_whole for own in values) else list(map(self._real, values))

    def _real(self, value: Value) -> Value:
        if not value.is_whole:
            return value
        if value.known is not None:
            return self._whole.literal(float(value.known))
        return Value(self._dialect.library["float"].format(_held(value, _ATOM)))


def _held(value: Value, tightness: int) -> str:
    return value.text if value.tightness >= tightness else f"({value.text})"
