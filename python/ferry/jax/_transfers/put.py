"""`device_put`: sorts a tree's leaves into those that ferry moves and those that JAX does."""

import contextlib
import dataclasses
import functools
from collections.abc import Hashable, Iterator
from typing import Any

import jax
import numpy as np

from ferry._core import InvalidArgument
from ferry.jax._bounded import Bounded, is_bounded, live_part
from ferry.jax._compat import private
from ferry.jax._transfers import filling, settings
from ferry.jax._transfers.filling import Leaf
from ferry.jax._transfers.repeats import Repeats
from ferry.jax._transfers.routes import Routes

# The routes of each leaf of a structure, which leaves are the data of a `Bounded`, and a short cut.
_Plan = tuple[list[Routes], frozenset[int], Repeats]

_MAX_STRUCTURES = 64
_INT32 = np.dtype(np.int32)
_PYTHON_SCALARS = bool, int, float, complex

_flatten = jax.tree_util.default_registry.flatten


def device_put(tree: Any, sharding: Any = None) -> Any:
    """`jax.device_put`, through ferry's pipeline: all of a tree's leaves and devices at once.

    The caller may change its arrays as soon as this returns. Of a `Bounded` only the live part is
    sent, and the rest is zeros.
    """
    return find_sender(sharding, settings.fingerprint()).send(tree)


def find_sender(target: Any, fingerprint: Any) -> "Sender":
    """The one for this target under the calling thread's settings, which have that fingerprint."""
    leaves, structure = _flatten(target)
    try:
        return _make_sender(structure, tuple(leaves), fingerprint)
    except (TypeError, ValueError):  # It cannot be hashed or compared.
        return Sender(target, fingerprint)


@functools.lru_cache(64)
def _make_sender(structure: Any, leaves: tuple[Any, ...], fingerprint: Any) -> "Sender":
    return Sender(structure.unflatten(leaves), fingerprint)


@dataclasses.dataclass(slots=True)
class Rest:
    """A tree with some leaves that JAX has yet to move."""

    structure: Any
    leaves: list[Any]
    targets: dict[int, Any]  # Those leaves' targets, by their index.

    def finish(self) -> Any:
        """Have JAX move them, and give the tree."""
        moved = jax.device_put([self.leaves[i] for i in self.targets], [*self.targets.values()])
        for index, array in zip(self.targets, moved, strict=True):
            self.leaves[index] = array
        return self.structure.unflatten(self.leaves)


class Sender:
    """Sends trees to one target, for threads that have the same settings."""

    def __init__(self, target: Any, fingerprint: Any) -> None:
        self._target = target
        guard = fingerprint and private.upload_guard.value
        self._is_guarded = guard in ("log", "disallow")
        self._is_for_jax = fingerprint is None or guard in ("log_explicit", "disallow_explicit")
        self._routes: dict[Any, Routes] = {}
        self._plans: dict[Any, _Plan] = {}

    def send(self, tree: Any, *, leaves_rest: bool = False) -> Any:
        """The tree on its devices, or with `leaves_rest` a `Rest` if JAX has a part in that."""
        if self._is_for_jax:
            return jax.device_put(jax.tree.map(_detach, tree), self._target)
        if not self._is_guarded:
            return self._send(tree, leaves_rest)
        with jax.transfer_guard_host_to_device("allow"):  # This transfer is an explicit one.
            return self._send(tree, leaves_rest)

    def _send(self, tree: Any, leaves_rest: bool) -> Any:
        leaves, structure = _flatten(tree)
        try:
            plan, bounded, repeats = self._plans[structure]
        except (KeyError, TypeError, ValueError):  # Its static data may refuse to be compared.
            plan, bounded, repeats = self._make_plan(tree, structure)
        if bounded:
            plan = self._place_sizes(plan, bounded, leaves)
        elif repeats.is_possible and (arrays := repeats.send(leaves)):
            return structure.unflatten(arrays)
        to_fill: dict[int, Leaf] = {}
        for_jax: dict[int, Any] = {}
        for index, routes in enumerate(plan):
            leaf = array = leaves[index]
            if type(leaf) is np.ndarray:
                route = routes[leaf.shape, leaf.dtype]
            else:
                array, route = _convert(leaf, routes)
            if route is None:
                leaves[index], for_jax[index] = _detach(leaf), routes.target
            elif index in bounded:
                to_fill[index] = Leaf(route, _find_live_part(array, leaves[index + 1]))
            elif route.is_filled:
                to_fill[index] = Leaf(route, array)
            else:
                leaves[index] = route.copy(array)
        if to_fill:
            for index, array in filling.send(to_fill).items():
                leaves[index] = array
        if not for_jax:
            return structure.unflatten(leaves)
        rest = Rest(structure, leaves, for_jax)
        return rest if leaves_rest else rest.finish()

    def _make_plan(self, tree: Any, structure: Any) -> _Plan:
        prefix: Any
        targets, prefix = jax.tree.flatten(self._target, is_leaf=lambda node: node is None)
        try:
            subtrees = prefix.flatten_up_to(tree)
        except ValueError:
            jax.device_put(tree, self._target)  # It has the better message.
            raise
        routes = []
        for target, subtree in zip(targets, subtrees, strict=True):
            routes += [self._find_routes(target)] * len(jax.tree.leaves(subtree))
        plan = routes, frozenset(_find_bounded(tree)), Repeats(routes)
        if len(self._plans) >= _MAX_STRUCTURES:
            self._plans.clear()
        with contextlib.suppress(TypeError, ValueError):
            self._plans[structure] = plan
        return plan

    def _find_routes(self, target: Any) -> Routes:
        if not isinstance(target, Hashable):
            return Routes(target)
        return self._routes.setdefault(target, Routes(target))

    def _place_sizes(
        self, plan: list[Routes], bounded: frozenset[int], leaves: list[Any]
    ) -> list[Routes]:
        """Replicate a `Bounded`'s sizes where the sharding of its data cannot apply to them."""
        plan = plan.copy()
        for index in bounded:
            routes = plan[index + 1]
            if routes is plan[index] and routes[np.shape(leaves[index + 1]), _INT32] is None:
                plan[index + 1] = routes.replicated
        return plan


def _find_bounded(tree: Any) -> Iterator[int]:
    index = 0
    for node in jax.tree.leaves(tree, is_leaf=is_bounded):
        parts = jax.tree.leaves(node) if is_bounded(node) else [node]
        if len(parts) == 2 and parts[0] is node.data:
            yield index
        index += len(parts)


def _convert(leaf: Any, routes: Routes) -> tuple[Any, Any]:
    """The array for a leaf of any other type, and its route, if ferry can move it."""
    if _is_plain_array(leaf) or isinstance(leaf, np.generic):
        array = np.asarray(leaf)
        return array, routes[array.shape, array.dtype]
    if type(leaf) in _PYTHON_SCALARS and (route := routes[(), type(leaf)]):
        try:
            with np.errstate(over="raise"):
                return np.asarray(leaf, route.aval.dtype), route
        except (OverflowError, FloatingPointError):
            pass
    return leaf, None


def _find_live_part(data: Any, sizes: Any) -> Any:
    """All of the data if the sizes are on a device or impossible, which a later `get` reports."""
    if not isinstance(sizes, np.ndarray) or sizes.dtype != _INT32 or data.ndim == 0:
        return data
    try:
        return live_part(Bounded.tree_unflatten(None, (data, sizes)))
    except InvalidArgument:
        return data


def _is_plain_array(leaf: Any) -> bool:
    """Of NumPy's subclasses, JAX refuses a masked array, and gives one of its own a weak type."""
    is_special = isinstance(leaf, np.ma.MaskedArray) or hasattr(leaf, "weak_type")
    return isinstance(leaf, np.ndarray) and not is_special


def _detach(leaf: Any) -> Any:
    """JAX may read an array after its call has returned, or keep it as the result's memory."""
    return leaf.copy() if _is_plain_array(leaf) else leaf
