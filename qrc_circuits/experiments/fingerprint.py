"""A name for a user's function or object that changes when its behaviour may have changed.

It covers compiled code, defaults, closures and the globals that the code names, and follows them
through the user's own functions, classes and modules. Installed libraries count by name only.
Line numbers, comments, docstrings and the names of local variables do not count.
"""

import copyreg
import dis
import hashlib
import importlib.util
import site
import sysconfig
import types
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import fields, is_dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np

from qrc_circuits.physics.model import ReservoirModel
from qrc_circuits.storage import digest

_FILLERS = ("NOP", "EXTENDED_ARG")
_CLASS_NOTES = {"__doc__", "__module__", "__firstlineno__", "__annotations__", "__slotnames__"}
_CLASS_MACHINERY = {"__dict__", "__weakref__", "_abc_impl", "__dataclass_fields__"}

_before_running: dict[str, str] = {}


def fingerprint(value: object) -> str:
    """Sixteen hexadecimal digits that are the same in every process of one Python version."""
    found = _Describer(value).describe(value)
    return _before_running.get(digest(found), digest(found))


@contextmanager
def running(values: Sequence[object]) -> Iterator[None]:
    """What ``values`` do to themselves in this block, such as fill a cache, is not an edit."""
    before = [fingerprint(value) for value in values]
    try:
        yield
    finally:
        for value, name in zip(values, before, strict=True):
            _before_running[digest(_Describer(value).describe(value))] = name


class _Describer:
    """Turns an object, and all that it reaches, into plain data."""

    def __init__(self, root: object) -> None:
        # A user's own package may be installed like any library.
        home = root.__module__ if isinstance(root, types.FunctionType) else None
        self._own_package = str(home).partition(".")[0]
        self._seen: dict[int, tuple[object, str]] = {}

    def describe(self, value: Any) -> str:
        if isinstance(value, str | bytes | int | float | complex | np.generic | None):
            return repr(value)
        if id(value) not in self._seen:
            # The object is kept too, so that no later one can get its id.
            self._seen[id(value)] = value, "itself"
            parts = [self.describe(part) for part in self._parts(value)]
            if isinstance(value, set | frozenset):
                parts.sort()
            self._seen[id(value)] = value, digest([type(value).__name__, parts])
        return self._seen[id(value)][1]

    def _parts(self, value: Any) -> Sequence[object]:
        if type(value) in (list, tuple, set, frozenset):
            return list(value)
        if type(value) in (dict, types.MappingProxyType):
            return list(value.items())
        if type(value) is np.ndarray and not value.dtype.hasobject:
            return [str(value.dtype), value.shape, hashlib.sha256(value.tobytes()).hexdigest()]
        if isinstance(value, ReservoirModel):
            return [value.fingerprint]
        if isinstance(value, types.ModuleType):
            return [value.__name__]
        if isinstance(value, types.CodeType):
            return _instructions(value)
        if isinstance(value, types.FunctionType):
            return self._function(value)
        if isinstance(value, types.MethodType):
            return [value.__func__, value.__self__]
        if isinstance(value, property):
            return [value.fget, value.fset]
        if isinstance(value, cached_property):
            return [value.func]
        if isinstance(value, type):
            if not self._is_own(value.__module__):
                return [str(value.__module__).partition(".")[0], value.__qualname__]
            names = sorted(vars(value).keys() - _CLASS_NOTES - _CLASS_MACHINERY)
            return [value.__bases__, {name: vars(value)[name] for name in names}]
        if callable(value) or isinstance(value, classmethod):
            with suppress(AttributeError):  # a cached or compiled function, or a static method
                return [value.__wrapped__, *self._own_wrapper(value)]
        return _qiskit_parts(value) or self._state(value)

    def _own_wrapper(self, wrapper: object) -> list[object]:
        """The class and the settings of a decorator, if the user wrote it."""
        if not self._is_own(type(wrapper).__module__):
            return []
        held = getattr(wrapper, "__dict__", {})
        return [type(wrapper), {name: held[name] for name in sorted(held.keys() - _CLASS_NOTES)}]

    def _function(self, function: types.FunctionType) -> list[object]:
        closure = []
        for cell in function.__closure__ or ():
            with suppress(ValueError):  # which an empty cell raises
                closure.append(cell.cell_contents)
        # A decorator may have given the function another's __module__, but not its globals.
        if not self._is_own(function.__globals__.get("__name__")):
            wrapped = getattr(function, "__wrapped__", None)
            overloads = getattr(function, "registry", None)  # of functools.singledispatch
            return [function.__qualname__, wrapped or closure, overloads]

        code = [step for part in _nested(function.__code__) for step in dis.get_instructions(part)]
        names = [step.argval for step in code if step.opcode in dis.hasname]
        used = {
            step.argval: function.__globals__[step.argval]
            for step in code
            if step.opname in ("LOAD_GLOBAL", "LOAD_NAME") and step.argval in function.__globals__
        }
        defaults = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
        reached = [*used.values(), *closure, *defaults, *self._imported(function, code)]
        members = self._members(reached, list(dict.fromkeys(names)))
        return [function.__code__, defaults, closure, used, members, vars(function)]

    def _imported(self, function: types.FunctionType, code: list[dis.Instruction]) -> list[object]:
        """The user's modules that a function imports in its body."""
        modules: list[object] = []
        code = [step for step in code if step.opname not in _FILLERS]
        for at, step in enumerate(code):
            if step.opname == "IMPORT_NAME":
                level, members = code[at - 2].argval, code[at - 1].argval or ()
                with suppress(ImportError):
                    package = function.__globals__.get("__package__")
                    name = importlib.util.resolve_name("." * level + step.argval, package)
                    if self._is_own(name):
                        modules.append(__import__(name, fromlist=members))
        return modules

    def _members(self, values: list[object], names: list[str]) -> list[object]:
        """What the user's modules among ``values`` hold under any of ``names``."""
        members: list[object] = []
        waiting, visited = list(values), set()
        while waiting:
            module = waiting.pop()
            if isinstance(module, types.ModuleType) and module not in visited:
                visited.add(module)
                if self._is_own(module.__name__):
                    found = [vars(module)[name] for name in names if name in vars(module)]
                    members += found
                    waiting += found
        return members

    def _state(self, value: Any) -> list[object]:
        """An object's class and what pickle would keep of it."""
        kind = type(value)
        if is_dataclass(kind) and str(kind.__module__).startswith("qrc_circuits."):
            # A field that a later release adds must not change the name while it has its default.
            held = {field.name: self.describe(getattr(value, field.name)) for field in fields(kind)}
            usual = {field.name: self.describe(field.default) for field in fields(kind)}
            return [kind, {name: held[name] for name in held if held[name] != usual[name]}]
        try:
            reducer = copyreg.dispatch_table.get(kind)
            reduced = reducer(value) if reducer else value.__reduce_ex__(4)
        except Exception:  # a lock, an open file or the like
            return [kind]
        if isinstance(reduced, str):
            return [kind, reduced]
        return [kind, *reduced[1:3], *(list(items or ()) for items in reduced[3:5])]

    def _is_own(self, module: str | None) -> bool:
        package = (module or "__main__").partition(".")[0]
        if package == "qrc_circuits":
            return False
        return package == self._own_package or not _is_installed(package)


@cache
def _is_installed(package: str) -> bool:
    """Whether a package is part of Python, or lies where pip puts libraries."""
    try:
        spec = importlib.util.find_spec(package)
    except ValueError:  # a script or a notebook
        return False
    if spec is None or package == "__main__":
        return False
    if spec.origin in ("built-in", "frozen"):
        return True
    places = [*site.getsitepackages(), site.getusersitepackages(), sysconfig.get_path("stdlib")]
    path = Path(spec.origin or next(iter(spec.submodule_search_locations or ()), ""))
    return any(path.is_relative_to(place) for place in places)


def _nested(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _nested(constant)


def _instructions(code: types.CodeType) -> list[object]:
    """Compiled code without what depends on its layout. Jumps count instructions, not bytes."""
    bytecode: Any = dis.Bytecode(code)
    steps = [step for step in bytecode if step.opname not in _FILLERS]
    offsets = [step.offset for step in steps]
    parts: list[object] = [code.co_argcount, code.co_kwonlyargcount]
    for step in steps:
        if step.opcode in dis.hasjrel:
            argument = bisect_left(offsets, step.argval)
        elif step.opcode in dis.hasconst:
            argument = code.co_consts[step.arg]
        else:
            argument = step.argval if step.opcode in dis.hasname else step.arg
        parts += [step.opname, argument]
    for entry in bytecode.exception_entries:
        parts += [bisect_left(offsets, at) for at in (entry.start, entry.end, entry.target)]
    return parts


def _qiskit_parts(value: Any) -> list[object] | None:
    """Qiskit gives its objects new names and identifiers in every process; leave those out."""
    kinds = {kind.__name__ for kind in type(value).__mro__ if "qiskit" in str(kind.__module__)}
    if "ParameterExpression" in kinds:
        return [str(value)]
    if "ParameterVector" in kinds:
        return [value.name, len(value)]
    if "QuantumCircuit" in kinds:
        return [
            value.num_qubits,
            [
                (step.operation, [value.find_bit(bit).index for bit in step.qubits + step.clbits])
                for step in value.data
            ],
        ]
    if "Instruction" in kinds:
        is_composite = type(value).__name__ in ("Gate", "Instruction", "ControlledGate")
        return [value.definition if is_composite else value.name, list(value.params)]
    if "QuantumError" in kinds:
        return [value.circuits, value.probabilities]
    if "BackendV2" in kinds:
        return [value.name, value.options.get("noise_model")]
    return None
