"""Named tuples that kernels take by reference.

Numba passes a tuple as all of its contents, seven numbers for each array. The data of a controller have some two
hundred arrays, so each call between its functions would copy over a thousand numbers, and compiling those calls would
take minutes. A packed tuple is the address of a table of its fields. Kernels read them as they would a tuple's.
"""

import functools
import hashlib
from collections.abc import Iterator
from typing import Any, TypeVar, cast

import numba
import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core.typing.templates import AttributeTemplate

_WORD = ir.IntType(64)
Contents = TypeVar("Contents", bound=tuple[Any, ...])


def packed(contents: Contents) -> Contents:
    """Of numbers, contiguous arrays and further such tuples. Only kernels can read it, and it shares the arrays."""
    return cast(Contents, _Packed(contents))


class _Packed:
    def __init__(self, contents: tuple[Any, ...]):
        self._contents, self._table = contents, np.array(list(_words(contents)), np.int64)
        self.address, self._numba_type_ = self._table.ctypes.data, PackedType(numba.typeof(contents))


class PackedType(types.Type):
    def __init__(self, contents: Any):
        self.contents = contents
        super().__init__(name=f"Packed({contents})")

    @property
    def key(self) -> Any:
        return self.contents

    @property
    def mangling_args(self) -> tuple[str, list[Any]]:
        """The whole name would make each symbol thousands of letters long."""
        return f"Packed{hashlib.sha256(self.name.encode()).hexdigest()[:16]}", []


def _words(field: Any) -> Iterator[int]:
    """An array is its address and its shape."""
    if isinstance(field, tuple):
        for member in field:
            yield from _words(member)
    elif isinstance(field, np.ndarray):
        assert field.flags.c_contiguous
        yield from (field.ctypes.data, *field.shape)
    else:
        yield int(np.float64(field).view(np.int64)) if isinstance(field, float) else int(field)


@functools.cache
def _length(kind: Any) -> int:
    if isinstance(kind, types.BaseNamedTuple):
        return sum(map(_length, kind.types))
    return 1 + int(kind.ndim) if isinstance(kind, types.Array) else 1


@extending.register_model(PackedType)
class _Model(extending.models.PrimitiveModel):
    def __init__(self, manager: Any, kind: PackedType):
        super().__init__(manager, kind, _WORD.as_pointer())


def _unbox(kind: PackedType, value: Any, c: Any) -> Any:
    address = c.pyapi.object_getattr_string(value, "address")
    pointer = c.builder.bitcast(c.pyapi.long_as_voidptr(address), _WORD.as_pointer())
    c.pyapi.decref(address)
    return extending.NativeValue(pointer)


@extending.infer_getattr
class _Fields(AttributeTemplate):
    key = PackedType

    def generic_resolve(self, kind: PackedType, name: str) -> Any:
        if name not in kind.contents.fields:
            return None
        field = kind.contents.types[kind.contents.fields.index(name)]
        return PackedType(field) if isinstance(field, types.BaseNamedTuple) else field


def _read_field(context: Any, builder: Any, kind: PackedType, table: Any, name: str) -> Any:
    place = kind.contents.fields.index(name)
    field, first = kind.contents.types[place], sum(map(_length, kind.contents.types[:place]))
    if isinstance(field, types.BaseNamedTuple):
        return builder.gep(table, [_WORD(first)])
    words = [builder.load(builder.gep(table, [_WORD(first + offset)])) for offset in range(_length(field))]
    for word in words:
        # The table never changes, so a loop need not read it again after each number that it writes.
        word.set_metadata("invariant.load", builder.module.add_metadata([]))
    if isinstance(field, types.Float):
        return builder.bitcast(words[0], ir.DoubleType())
    if not isinstance(field, types.Array):
        return context.cast(builder, words[0], types.int64, field)
    array, shape = context.make_array(field)(context, builder), words[1:]
    strides = [_WORD(context.get_abi_sizeof(context.get_data_type(field.dtype)))]
    for size in shape[:0:-1]:
        strides.insert(0, builder.mul(strides[0], size))
    data = builder.inttoptr(words[0], array.data.type)
    context.populate_array(array, data=data, shape=shape, strides=strides, itemsize=strides[-1], meminfo=None)
    return array._getvalue()


extending.unbox(PackedType)(_unbox)
extending.lower_getattr_generic(PackedType)(_read_field)
