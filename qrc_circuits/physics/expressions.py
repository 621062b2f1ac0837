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
        return parse_angle(re.sub(r"s\[(\d+)\]", lambda m: f"s[{channels[int(m[1])]}]", self.text))

    @cached_property
    def channels(self) -> tuple[int, ...]:
        """The input channels that it reads."""
        return _channels(self._tree)

    @cached_property
    def slopes(self) -> dict[int | None, float] | None:
        """If it is linear: its slope in each channel, and its offset under ``None``."""
        if _degree(self._tree) > 1:
            return None
        # At s = i, the real part is the offset and the imaginary part the slope, both exactly.
        zeros = dict.fromkeys(self.channels, np.complex128(0))
        with np.errstate(all="ignore"):
            found: dict[int | None, float] = {None: complex(_evaluate(self._tree, zeros)).real}
            for channel in self.channels:
                found[channel] = complex(_evaluate(self._tree, zeros | {channel: 1j})).imag
        return found

    @cached_property
    def _tree(self) -> ast.expr:
        return ast.parse(self.text, mode="eval").body


@lru_cache(maxsize=4096)
def parse_angle(text: str) -> Expression:
    """The same as ``Expression``, for a circuit that repeats a few angles many times."""
    return Expression(text)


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
    if not any(map(_adds_channels, ast.walk(angle._tree))):
        return angle
    text = ast.unparse(_SortSums().visit(ast.parse(text, mode="eval")))
    return parse_angle(re.sub(r" (\*+|/) ", r"\1", text))


class _SortSums(ast.NodeTransformer):
    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        if not _adds_channels(node):
            return self.generic_visit(node)
        terms = []
        for sign, term in _terms(node, 1):
            text = ast.unparse(self.visit(term))
            sign *= -1 if text.startswith("-") else 1
            terms.append((_channels(term) or (MAX_CHANNELS,), text.removeprefix("-"), sign))
        total = " ".join(f"{'+' if sign > 0 else '-'} {text}" for _, text, sign in sorted(terms))
        return ast.parse(total.removeprefix("+ "), mode="eval").body


def _adds_channels(node: ast.AST) -> bool:
    is_sum = isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add | ast.Sub)
    return is_sum and len(_channels(node)) > 1


def _terms(node: ast.expr, sign: int) -> list[tuple[int, ast.expr]]:
    match node:
        case ast.UnaryOp(ast.USub(), operand):
            return _terms(operand, -sign)
        case ast.BinOp(left, ast.Add() | ast.Sub() as op, right):
            return _terms(left, sign) + _terms(right, sign if isinstance(op, ast.Add) else -sign)
    return [(sign, node)]


def _evaluate(node: ast.expr, inputs: Sequence[Any] | Mapping[int, Any] | Floats) -> Any:
    match node:
        case ast.Constant(int(value) | float(value)):
            return np.float64(value)
        case ast.UnaryOp(op, operand):
            return _ARITHMETIC[type(op)](_evaluate(operand, inputs))
        case ast.BinOp(left, op, right):
            return _ARITHMETIC[type(op)](_evaluate(left, inputs), _evaluate(right, inputs))
        case ast.Call(ast.Name(name), [argument]):
            value = _evaluate(argument, inputs)
            if isinstance(value, np.ndarray | np.number):
                return getattr(np, _FUNCTIONS[name])(value)
            return getattr(value, _FUNCTIONS[name])()
    return inputs[_channel(node)]


def _degree(node: ast.expr) -> float:
    """The degree as a polynomial in the inputs, which is infinite for anything else."""
    match node:
        case ast.Constant(int() | float()):
            return 0
        case ast.UnaryOp(ast.USub(), operand):
            return _degree(operand)
        case ast.BinOp(left, ast.Add() | ast.Sub(), right):
            return max(_degree(left), _degree(right))
        case ast.BinOp(left, ast.Mult(), right):
            return _degree(left) + _degree(right)
        case ast.BinOp(left, ast.Div(), right):
            return max(_degree(left), math.inf if _degree(right) else 0)
        case ast.BinOp(left, ast.Pow(), right):
            return math.inf if _degree(left) + _degree(right) else 0
        case ast.Call(ast.Name(name), [argument], []) if name in _FUNCTIONS:
            return math.inf if _degree(argument) else 0
    _channel(node)
    return 1


def _channels(tree: ast.AST) -> tuple[int, ...]:
    nodes = ast.walk(tree)
    return tuple(sorted({_channel(node) for node in nodes if isinstance(node, ast.Subscript)}))


def _channel(node: ast.AST) -> int:
    match node:
        case ast.Subscript(ast.Name("s"), ast.Constant(int(channel))) if channel < MAX_CHANNELS:
            return channel
    raise LookupError(ast.dump(node))
