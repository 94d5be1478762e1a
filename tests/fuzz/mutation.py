"""Damage to text, to bytes, and to the tables of JSON and TOML files."""

import copy
import json
import math

from fuzz.grammar import expression

TOKENS = [
    *"()[]{}`,.=<>#:+-*/^'\"\\ \n\t\0\ufeff\u2028²٣θk09e",
    "**",
    "==",
    " when ",
    " and ",
    "next(",
    "1e999",
    "9" * 5000,
]
BYTES = [b"\xff", b"\xc3", b"\0", b"[" * 2000, b"{a=" * 400, b".a" * 20_000, b"0x" + b"f" * 5000, b"\\ud800", b"NaN"]
NUMBERS = [0, 1, -1, 2, 3, 0.5, -0.5, 1 - 1e-16, 40, 19_999, 10**5, 10**6, 2**62, 2**63, 10**30, 10**400]
NUMBERS += [1e-9, 1e-59, 1e59, 1e-99, -1e99, 1e299, -1e299, 1.7e308, 5e-324, math.inf, -math.inf, math.nan]
TEXTS = ["", " ", "x", "u", "x=y*0", "x,u", " dt", "a\0b", "`", "\ud800", "9" * 5000, "x=" + "9" * 5000, "auto", "deg"]
OTHERS = [None, True, False, [], {}, [[]], [None], [1, 0], [0, 5e-324], [1e15, 1e15 + 1], {"x": 1}, ["x", "x"]]


def mutated_text(random, text):
    for _ in range(random.choice([0, 0, 1, 1, 3])):
        text = _spliced(random, text, TOKENS)
    return text


def mutated_bytes(random, data):
    return _spliced(random, data, [*BYTES, *(token.encode() for token in TOKENS), random.randbytes(8)])


def _spliced(random, whole, pieces):
    start = random.randrange(len(whole) + 1)
    stop = start + random.choice([0, 0, 1, 1, 3, 12, len(whole)])
    middle = random.choice([whole[:0], random.choice(pieces), random.choice(pieces), whole[start:stop] * 2])
    return whole[:start] + middle + whole[stop:]


def mutated_table(random, table, names):
    table = copy.deepcopy(table)
    for _ in range(random.choice([1, 1, 1, 2, 3])):
        places = list(_places(random, table))
        if not places:
            break
        (holder, key), (other, other_key) = random.choice(places), random.choice(places)
        draw = random.random()
        if draw < 0.1:
            del holder[key]
        elif draw < 0.17 and isinstance(holder, list):
            holder.insert(key, copy.deepcopy(holder[key]))
        elif draw < 0.17:
            new_key = random.choice([*TEXTS, *names, "next", "rate", str(other_key)])
            holder[new_key] = holder.pop(key) if random.random() < 0.5 else copy.deepcopy(holder[key])
        elif draw < 0.25:
            holder[key] = copy.deepcopy(other[other_key])
        else:
            holder[key] = _replacement(random, holder[key], names)
    return table


def _places(random, holder):
    """Every entry, but only a few of each list, or a grid's values would draw all the damage."""
    keys = list(holder) if isinstance(holder, dict) else random.sample(range(len(holder)), min(len(holder), 3))
    for key in keys:
        yield holder, key
        if isinstance(holder[key], dict | list):
            yield from _places(random, holder[key])


def _replacement(random, value, names):
    """Mostly of the same type, which gets past the first checks."""
    if random.random() < 0.7:
        if isinstance(value, str):
            return random.choice([expression(random, names), mutated_text(random, value), random.choice(TEXTS)])
        if isinstance(value, bool):
            return not value
        if isinstance(value, int | float):
            return random.choice(NUMBERS)
    return copy.deepcopy(random.choice(random.choice([NUMBERS, TEXTS, OTHERS, OTHERS])))


def mutated_file(random, table, names, write):
    """Damaged in its structure, or in its bytes."""
    if random.random() < 0.75:
        return write(mutated_table(random, table, names)).encode()
    return mutated_bytes(random, write(table).encode())


def to_toml(table):
    return "\n".join(f"{json.dumps(key)} = {_toml_value(value)}" for key, value in table.items())


def _toml_value(value):
    if isinstance(value, dict):
        return "{" + to_toml(value).replace("\n", ", ") + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_toml_value, value)) + "]"
    # TOML has no null, and JSON has no dates.
    return "2024-01-01" if value is None else repr(value) if isinstance(value, float) else json.dumps(value)
