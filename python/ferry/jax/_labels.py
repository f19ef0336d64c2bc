"""Tells an outfeed's reader the structure of a message, and a named function that of its call.

A label is a Python literal that another process can rebuild the structure from: None for a leaf,
and `(module, class, node data, children)` for a node. A structure with no such literal, such as an
instance of a local class, gets a number that only this process knows, and cannot be exported.
"""

import ast
import functools
import itertools
import sys
from collections.abc import Callable
from typing import Any

import jax

from ferry._core import InvalidArgument

_PORTABLE = "jax pytree "
_LOCAL = "jax local pytree "
_LEAF = jax.tree.structure(0)

_labels: dict[Any, str] = {}
_structures: dict[str, Any] = {}
_local_numbers = itertools.count()


def label_for(structure: Any) -> str:
    """The same label for equal structures, and in any process that traces the same program."""
    label = _labels.get(structure)
    if label is None:
        label = _portable_label(structure) or f"{_LOCAL}{next(_local_numbers)}"
        _structures[label] = structure
        _labels[structure] = label
    return label


def check_portable(label: str) -> None:
    """Refuse to export a label that would mean nothing in another process."""
    if label.startswith(_LOCAL):
        raise InvalidArgument(
            f"cannot export a write or call of {_structures[label]}, which another process could "
            "not rebuild: use tuples, lists, dicts, or module-level classes with literal "
            "static data"
        )


def structure_for(label: str) -> Any:
    """The structure that a label stands for, or None if another front end wrote it."""
    if label not in _structures and label.startswith(_PORTABLE):
        return _rebuild(ast.literal_eval(label.removeprefix(_PORTABLE)))
    return _structures.get(label)


def builder_for(label: str) -> Callable[[Any], Any] | None:
    """How to build a message's value from its leaves, in the forms that the host end is fast at."""
    structure = structure_for(label)
    if structure is None:
        return tuple
    plain = plain_container(structure)
    return None if structure == _LEAF else plain or structure.unflatten


def plain_container(structure: Any) -> type | None:
    """`tuple` or `list`, where the structure is one of those with nothing but leaves in it."""
    for container in (tuple, list):
        if structure == jax.tree.structure(container([0] * structure.num_leaves)):
            return container
    return None


def _portable_label(structure: Any) -> str | None:
    try:
        text = repr(_describe(structure))
        return _PORTABLE + text if _rebuild(ast.literal_eval(text)) == structure else None
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return None  # The last three are how the parser reports a literal that is too deep.


def _describe(structure: Any) -> Any:
    node = structure.node_data()
    if node is None:
        return None
    kind, data = node
    return kind.__module__, kind.__qualname__, data, [*map(_describe, structure.children())]


def _rebuild(description: Any) -> Any:
    if description is None:
        return _LEAF
    module, name, data, children = description
    return _LEAF.from_node_data_and_children(  # type: ignore[attr-defined]
        jax.tree_util.default_registry, (_find_class(module, name), data), map(_rebuild, children)
    )


def _find_class(module: str, name: str) -> Any:
    """Only among the modules already loaded: a program's label never causes an import."""
    if (module, name) == ("builtins", "NoneType"):
        return type(None)
    try:
        return functools.reduce(getattr, name.split("."), sys.modules[module])
    except (KeyError, AttributeError):
        raise InvalidArgument(
            f"the program passes a {module}.{name}, which this process has not imported"
        ) from None
