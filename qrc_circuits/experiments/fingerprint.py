"""A name for a user's task, backend or readout that changes when its behaviour may have changed.

An object counts by its class and what pickle would keep of it. A function counts by its source,
defaults, closure and the globals that it names, followed through the user's own functions,
classes and modules. Installed libraries count by name only. Comments, docstrings and line numbers
do not count.

Keys of saved rows hold these names, so that of an object without any user's code must not change.
"""

import ast
import copyreg
import hashlib
import importlib.util
import linecache
import re
import secrets
import site
import sysconfig
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import fields, is_dataclass
from functools import cache, cached_property, lru_cache
from pathlib import Path
from types import CodeType, FunctionType, MappingProxyType, MethodType, ModuleType
from typing import Any

import numpy as np

from qrc_circuits.physics.model import ReservoirModel
from qrc_circuits.storage import digest

NO_SOURCE = "?"
"""Ends the name of code whose source is not to be had. Such a name holds for one process only."""

_CLASS_NOTES = {"__doc__", "__module__", "__firstlineno__", "__annotations__", "__slotnames__"}
_CLASS_MACHINERY = {"__dict__", "__weakref__", "_abc_impl", "__dataclass_fields__"}
# The keys of saved rows name these classes with that metaclass, whatever they derive from.
_NAMED_AS_ABSTRACT = ("FusedBackend", "DensityMatrixBackend")

_before_running: dict[str, str] = {}


def fingerprint(value: object) -> str:
    """Sixteen hexadecimal digits, the same in every process unless ``NO_SOURCE`` follows."""
    name = _Describer(value).name
    return _before_running.get(name, name)


@contextmanager
def running(values: Sequence[object]) -> Iterator[None]:
    """What ``values`` do to themselves in this block, such as fill a cache, is not an edit."""
    before = [fingerprint(value) for value in values]
    try:
        yield
    finally:
        for value, name in zip(values, before, strict=True):
            _before_running[_Describer(value).name] = name


class _Describer:
    """Turns an object, and all that it reaches, into a ``name``."""

    def __init__(self, root: object) -> None:
        # A user's own package may be installed like any library.
        self._own_package = _package(root.__module__) if isinstance(root, FunctionType) else None
        self._seen: dict[int, tuple[object, str]] = {}
        self._mark = ""
        self.name = digest(self._describe(root)) + self._mark

    def _describe(self, value: Any) -> str:
        if isinstance(value, str | bytes | int | float | complex | np.generic | None):
            return repr(value)
        if id(value) not in self._seen:
            # The object is kept too, so that no later one can get its id.
            self._seen[id(value)] = value, "itself"
            parts = [self._describe(part) for part in self._parts(value)]
            if isinstance(value, set | frozenset):
                parts.sort()
            is_pinned = isinstance(value, type) and value.__name__ in _NAMED_AS_ABSTRACT
            kind = "ABCMeta" if is_pinned else _as_saved(type(value).__name__)
            self._seen[id(value)] = value, digest([kind, parts])
        return self._seen[id(value)][1]

    def _parts(self, value: Any) -> Sequence[object]:
        if type(value) in (list, tuple, set, frozenset):
            return list(value)
        if type(value) in (dict, MappingProxyType):
            return list(value.items())
        if type(value) is np.ndarray and not value.dtype.hasobject:
            return [str(value.dtype), value.shape, hashlib.sha256(value.tobytes()).hexdigest()]
        match value:
            case ReservoirModel():
                return [value.fingerprint]
            case ModuleType():
                return [value.__name__]
            case FunctionType():
                return self._function(value)
            case MethodType():
                return [value.__func__, value.__self__]
            case property(fget=function) | cached_property(func=function):
                return [function]
            case type() if self._is_own(value.__module__):
                names = sorted(vars(value).keys() - _CLASS_NOTES - _CLASS_MACHINERY)
                return [value.__bases__, {name: vars(value)[name] for name in names}]
            case type():
                return [_package(value.__module__), _as_saved(value.__qualname__)]
            case object(__wrapped__=function) if not self._is_own(type(value).__module__):
                return [function]  # a cached or compiled function, or a static method
        return _qiskit_parts(value) or self._state(value)

    def _function(self, function: FunctionType) -> list[object]:
        closure = []
        for cell in function.__closure__ or ():
            with suppress(ValueError):  # which an empty cell raises
                closure.append(cell.cell_contents)
        scope = function.__globals__
        # A decorator may have given the function another's __module__, but not its globals.
        if not self._is_own(scope.get("__name__")):
            wrapped = getattr(function, "__wrapped__", None)
            overloads = getattr(function, "registry", None)  # of functools.singledispatch
            return [function.__qualname__, wrapped or closure, overloads]

        codes, source = list(_nested(function.__code__)), _source(function.__code__)
        # A dataclass's methods have no source either, but nobody edits those.
        if not source and not re.fullmatch(r"__(?!call)\w+__", function.__name__):
            source, self._mark = _name_for_now(function.__code__), NO_SOURCE
        names = sorted({name for code in codes for name in code.co_names})
        # After a dot, or as a local variable, a name does not mean the global.
        used = {
            name: scope[name]
            for code in codes
            for name in code.co_names
            if name in scope
            and name not in code.co_varnames
            and (self._mark or re.search(rf"(?<![.\w]){name}\b", source))
        }
        # Names and constants also tell a module that was edited, and not yet imported again.
        constants = {c for code in codes for c in code.co_consts} - {*codes, function.__doc__, None}
        defaults = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
        reached = [*used.values(), *closure, *defaults, *self._imported(source, scope)]
        return [
            source,
            names,
            constants,
            used,
            reached,
            self._members(reached, names),
            vars(function),
        ]

    def _imported(self, source: str, scope: dict[str, Any]) -> Iterator[ModuleType]:
        """The user's modules that a function imports in its body."""
        for origin, listed in re.findall(r"(?m)^ *(?:from (\S+) )?import (.+)", source):
            names = [item.split()[0] for item in listed.split(",")]
            for module in [origin] if origin else names:
                with suppress(ImportError):
                    module = importlib.util.resolve_name(module, scope.get("__package__"))
                    if self._is_own(module):
                        yield __import__(module, fromlist=names if origin else ())

    def _members(self, values: list[object], names: list[str]) -> list[object]:
        """What the user's modules among ``values`` hold under any of ``names``."""
        members: list[object] = []
        waiting, visited = list(values), set()
        for module in waiting:
            if isinstance(module, ModuleType) and module not in visited:
                visited.add(module)
                if self._is_own(module.__name__):
                    found = [vars(module)[name] for name in names if name in vars(module)]
                    members += found
                    waiting += found
        return members

    def _state(self, value: Any) -> list[object]:
        """An object's class and what pickle would keep of it."""
        kind = type(value)
        if is_dataclass(kind) and _package(kind.__module__) == "qrc_circuits":
            # A field that a later release adds must not change the name while it has its default.
            held = {
                field.name: self._describe(getattr(value, field.name)) for field in fields(kind)
            }
            usual = {field.name: self._describe(field.default) for field in fields(kind)}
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
        package = _package(module)
        return package != "qrc_circuits" and (
            package in ("__main__", self._own_package) or not _is_installed(package)
        )


def _as_saved(class_name: str) -> str:
    """The name that a class has in the keys of saved rows."""
    return "Device" if class_name == "RuntimeDevice" else class_name


def _package(module: str | None) -> str:
    return (module or "__main__").partition(".")[0]


@cache
def _is_installed(package: str) -> bool:
    """Whether a package is part of Python, or lies where pip puts libraries."""
    try:
        spec = importlib.util.find_spec(package)
    except ValueError:  # a script or a notebook
        return False
    if spec is None:
        return False
    places = (*site.getsitepackages(), site.getusersitepackages(), sysconfig.get_path("stdlib"))
    path = Path(spec.origin or next(iter(spec.submodule_search_locations or ()), ""))
    return spec.origin in ("built-in", "frozen") or any(map(path.is_relative_to, places))


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _source(code: CodeType) -> str:
    """The text of a function without its layout, or "" if no file or notebook cell shows it."""
    linecache.checkcache(code.co_filename)
    found = _functions("".join(linecache.getlines(code.co_filename))).get(code.co_firstlineno, [])
    return found[0] if len(found) == 1 else ""


@lru_cache(maxsize=64)
def _functions(text: str) -> dict[int, list[str]]:
    """The functions of a file by their first lines, without comments and docstrings."""
    found: dict[int, list[str]] = {}
    with suppress(SyntaxError):
        for node in ast.walk(ast.parse(text)):
            if isinstance(node, ast.FunctionDef) and ast.get_docstring(node):
                del node.body[0]
            if isinstance(node, ast.FunctionDef | ast.Lambda):
                first = [*getattr(node, "decorator_list", ()), node][0]
                found.setdefault(first.lineno, []).append(ast.unparse(node))
    return found


@cache
def _name_for_now(code: CodeType) -> str:
    """A name that the same code keeps for as long as this process lives."""
    return secrets.token_hex()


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
