"""A gate's angle as a function of the input channels, held as text such as ``2*asin(s[0]**0.5)``.

The text is parsed and never executed, so a stored model cannot run code.
"""

import ast
import math
import operator
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from qrc_circuits.checks import Floats

MAX_CHANNELS = 10_000

_CHANNEL = re.compile(r"s\[(\d+)\]")
_ARITHMETIC: dict[type[ast.AST], Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: operator.pow,
    ast.USub: operator.neg,
}
# As Qiskit prints each function, and the name that it has in NumPy and on a parameter expression.
_FUNCTIONS = {
    **{name: name for name in ("sin", "cos", "tan", "exp", "log", "abs", "sign")},
    **{"asin": "arcsin", "acos": "arccos", "atan": "arctan", "conj": "conjugate"},
}


@dataclass(frozen=True)
class Expression:
    """Arithmetic and Qiskit's elementary functions of ``s[0]``, ``s[1]``, …

    Examples
    --------
    >>> Expression("2*s[1] + 0.5")(np.array([[0.0, 1.0]]))
    array([2.5])
    """

    text: str

    def __post_init__(self) -> None:
        try:
            self.slopes  # noqa: B018 (reading it checks every node)
        except (SyntaxError, RecursionError, LookupError, OverflowError, MemoryError):
            raise ValueError(
                f"the angle {self.text[:80]!r} is not a real function of the inputs"
            ) from None

    def __call__(self, inputs: Floats) -> Floats:
        """The angle at each row of ``inputs``. It is NaN outside the expression's domain."""
        with np.errstate(all="ignore"):
            return np.asarray(_evaluate(self._tree, inputs.T) + np.zeros(len(inputs)))

    def in_terms_of(self, parameters: Sequence[Any]) -> Any:
        """The angle in terms of Qiskit parameters, one per channel."""
        return _evaluate(self._tree, parameters)

    def on_channels(self, channels: Sequence[int]) -> "Expression":
        """The same function, with ``s[channels[m]]`` in place of each ``s[m]``."""
        return parse_angle(_CHANNEL.sub(lambda m: f"s[{channels[int(m[1])]}]", self.text))

    @cached_property
    def channels(self) -> tuple[int, ...]:
        """The input channels that it reads."""
        return _channels(self.text)

    @cached_property
    def slopes(self) -> dict[int | None, float] | None:
        """If it is linear: its slope in each channel, and its offset under ``None``."""
        zeros = dict.fromkeys(self.channels, np.complex128(0))
        with np.errstate(all="ignore"):
            offset: dict[int | None, float] = {None: float(_evaluate(self._tree, zeros).real)}
            if _degree(self._tree) > 1:
                return None
            # At s = i, the imaginary part is the slope, exactly.
            return offset | {m: float(_evaluate(self._tree, zeros | {m: 1j}).imag) for m in zeros}

    @cached_property
    def _tree(self) -> ast.expr:
        return ast.parse(self.text, mode="eval").body


parse_angle = lru_cache(maxsize=4096)(Expression)
"""The same as ``Expression``, for a circuit that repeats a few angles many times."""


@lru_cache(maxsize=4096)
def printed_angle(text: str) -> Expression:
    """An angle as Qiskit prints it, in one spelling, as a model's fingerprint covers its text.

    Qiskit orders a sum over several parameters by chance, so here it goes by channel.

    Examples
    --------
    >>> printed_angle("0.3 + 2*s[1] - 0.7*s[0]").text
    '-0.7*s[0] + 2*s[1] + 0.3'
    """
    angle = parse_angle(text)
    if len(angle.channels) < 2 or not any(map(_adds_channels, ast.walk(angle._tree))):
        return angle
    text = ast.unparse(_SortSums().visit(ast.parse(text, mode="eval")))
    return parse_angle(re.sub(r" (\*+|/) ", r"\1", text))


class _SortSums(ast.NodeTransformer):
    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        if not _adds_channels(node):
            return self.generic_visit(node)
        terms = []
        for is_added, term in _terms(node, True):
            text = ast.unparse(self.visit(term))
            is_added ^= text.startswith("-")
            terms.append((_channels(text) or (MAX_CHANNELS,), text.removeprefix("-"), is_added))
        total = " ".join(("+ " if is_added else "- ") + text for _, text, is_added in sorted(terms))
        return ast.parse(total.removeprefix("+ "), mode="eval").body


def _adds_channels(node: ast.AST) -> bool:
    is_sum = isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add | ast.Sub)
    return is_sum and len(_channels(ast.unparse(node))) > 1


def _terms(node: ast.expr, is_added: bool) -> list[tuple[bool, ast.expr]]:
    match node:
        case ast.UnaryOp(ast.USub(), operand):
            return _terms(operand, not is_added)
        case ast.BinOp(left, ast.Add() | ast.Sub() as op, right):
            return _terms(left, is_added) + _terms(right, is_added == isinstance(op, ast.Add))
    return [(is_added, node)]


def _evaluate(node: ast.expr, inputs: Sequence[Any] | Mapping[int, Any] | Floats) -> Any:
    match node:
        case ast.Constant(int(value) | float(value)):
            return np.float64(value)
        case ast.UnaryOp(op, operand):
            return _ARITHMETIC[type(op)](_evaluate(operand, inputs))
        case ast.BinOp(left, op, right):
            return _ARITHMETIC[type(op)](_evaluate(left, inputs), _evaluate(right, inputs))
        case ast.Call(ast.Name(name), [argument], []):
            value = _evaluate(argument, inputs)
            if isinstance(value, np.ndarray | np.number):
                return getattr(np, _FUNCTIONS[name])(value)
            return getattr(value, _FUNCTIONS[name])()
        case ast.Subscript(ast.Name("s"), ast.Constant(int(channel))):
            return inputs[channel]
    raise LookupError


def _degree(node: ast.AST) -> float:
    """The degree as a polynomial in the inputs, which is infinite for a function of them."""
    match node:
        case ast.Subscript():
            return 1
        case ast.UnaryOp(_, operand):
            return _degree(operand)
        case ast.BinOp(left, ast.Add() | ast.Sub(), right):
            return max(_degree(left), _degree(right))
        case ast.BinOp(left, ast.Mult(), right):
            return _degree(left) + _degree(right)
        case ast.BinOp(left, ast.Div(), right):
            return math.inf if _degree(right) else _degree(left)
    return math.inf if any(map(_degree, ast.iter_child_nodes(node))) else 0


def _channels(text: str) -> tuple[int, ...]:
    return tuple(sorted(set(map(int, _CHANNEL.findall(text)))))
