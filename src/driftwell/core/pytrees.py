"""Lets compiled code be reused for objects that differ only in their numbers."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

import jax


class Compilable:
    """Makes each subclass a pytree, of which compiled code sees only the listed attributes.

    Those in `numbers` are traced. Those in `structure` are static: other values need other code.
    """

    numbers: ClassVar[tuple[str, ...]] = ()
    structure: ClassVar[tuple[str, ...]] = ()

    def __init_subclass__(cls) -> None:
        jax.tree_util.register_pytree_node_class(cls)

    def tree_flatten(self) -> tuple[list[Any], tuple[Any, ...]]:
        numbers = [getattr(self, name) for name in self.numbers]
        return numbers, tuple(getattr(self, name) for name in self.structure)

    @classmethod
    def tree_unflatten(cls, structure: tuple[Any, ...], numbers: Any) -> Self:
        made = object.__new__(cls)
        vars(made).update(zip(cls.structure + cls.numbers, (*structure, *numbers), strict=True))
        return made


@jax.tree_util.register_static
@dataclass(frozen=True)
class Static[Value]:
    """An argument that is part of the compiled code, so that another value needs other code."""

    value: Value
