"""Finds where pointers point, from every value that they are given anywhere in a kernel and what it calls."""

from collections import defaultdict
from collections.abc import Iterator

from collectors.kernels.rewrite.accesses import Touch, Use, is_component
from collectors.kernels.rewrite.syntax import Kind, Node
from collectors.kernels.rewrite.tables import Space

_HANDLES = ("pointer", "image")
# A pointer variable or a function, which stands for all its values; what is pointed into; or None for anything.
_Lead = int | Node | None


class Origins:
    def __init__(self, functions: list[Node]) -> None:
        """The kernel comes first."""
        self._arguments = {node.declared_at: node for node in functions[0].parameters if node.type.form in _HANDLES}
        self._values: defaultdict[int, list[Node | None]] = defaultdict(list)
        self._known: dict[tuple[int, bool], set[Node | None]] = {}
        for function in functions:
            self._learn(function)

    def settled(self, use: Use) -> Use:
        return use._replace(touches=[self._settled(use, touch) for touch in use.touches])

    def _settled(self, use: Use, touch: Touch) -> Touch:
        ends = self._ends(use, touch, until_named=False)
        touch = touch._replace(origins=frozenset(end.declared_at if end else -1 for end in ends))
        if touch.space != "generic":
            return touch
        # Not all drivers can tell at run time.
        spaces = {_space_of(end) if end else "generic" for end in self._ends(use, touch, until_named=True)}
        return touch._replace(space=spaces.pop() if len(spaces) == 1 else "generic", generic=True)

    def _learn(self, function: Node) -> None:
        for node in function.children[-1].walk():
            if not (operands := node.operands):
                continue
            if node.kind == Kind.CALL and (callee := node.program.definitions.get(operands[0].bare.declared_at)):
                for parameter, argument in zip(callee.parameters, operands[1:], strict=False):
                    if parameter.type.form in _HANDLES:
                        self._values[parameter.declared_at].append(argument)
            elif node.kind == Kind.RETURN:
                self._values[function.declared_at].append(operands[0])
            elif node.type.form != "pointer":
                continue
            elif node.kind == Kind.VARIABLE:
                self._values[node.declared_at].append(operands[-1])
            elif node.operator in ("=", "&") and (target := operands[0].bare).kind == Kind.NAME:
                self._values[target.declared_at].append(operands[1] if node.operator == "=" else None)

    def _ends(self, use: Use, touch: Touch, until_named: bool) -> set[Node | None]:
        """With `until_named`, the search ends at the first pointer that is not generic."""
        leads = (_holders if use.shape == "lvalue" else _targets)(use.address(touch), until_named)
        return {end for lead in leads for end in (self._follow(lead, until_named) if isinstance(lead, int) else [lead])}

    def _follow(self, first: int, until_named: bool) -> set[Node | None]:
        if (first, until_named) not in self._known:
            ends, seen, waiting = set[Node | None](), {first}, [first]
            for variable in waiting:
                if variable in self._arguments or not self._values[variable]:
                    ends.add(self._arguments.get(variable))
                for value in self._values[variable]:
                    for lead in _targets(value, until_named) if value else [None]:
                        if not isinstance(lead, int):
                            ends.add(lead)
                        elif lead not in seen:
                            seen.add(lead)
                            waiting.append(lead)
            self._known[first, until_named] = ends
        return self._known[first, until_named]


def _space_of(node: Node) -> Space:
    return node.type.target.space if node.type.form == "pointer" and node.type.target else node.type.space


def _targets(value: Node, until_named: bool) -> Iterator[_Lead]:
    """What a pointer points into. One that is loaded from memory, or made from a number, may point anywhere."""
    node = value.bare
    if node.is_constant or (node.kind == Kind.CAST and node.operands[-1].is_constant):  # null
        return
    operands = node.operands
    if node.type.form == "array":
        yield from _holders(node, until_named)
    elif node.type.form not in _HANDLES:
        yield None
    elif until_named and _space_of(node) != "generic":
        yield node
    elif node.kind in (Kind.NAME, Kind.CALL):
        yield (operands[0].bare if node.kind == Kind.CALL else node).declared_at
    elif node.kind == Kind.CONDITIONAL:
        for arm in operands[1:]:
            yield from _targets(arm, until_named)
    elif node.kind == Kind.UNARY and node.operator == "&":
        yield from _holders(operands[0], until_named)
    elif node.kind == Kind.CAST or node.operator in ("=", ","):
        yield from _targets(operands[-1], until_named)
    elif node.kind in (Kind.UNARY, Kind.BINARY, Kind.COMPOUND_ASSIGNMENT) and node.operator != "*":
        yield from _through_pointer(node, until_named)
    else:
        yield None


def _holders(lvalue: Node, until_named: bool) -> Iterator[_Lead]:
    """What an lvalue is a part of."""
    node = lvalue.bare
    if node.kind == Kind.NAME:
        # A pointer's own bytes are not what it points to.
        yield None if node.type.form == "pointer" and (until_named or node.type.space == "private") else node
    elif node.kind not in (Kind.MEMBER, Kind.SUBSCRIPT, Kind.UNARY) and not is_component(node):
        yield None
    elif any(operand.type.form == "pointer" for operand in node.operands):
        yield from _through_pointer(node, until_named)
    else:
        yield from _holders(node.operands[0], until_named)


def _through_pointer(node: Node, until_named: bool) -> Iterator[_Lead]:
    pointer = next((operand for operand in node.operands if operand.type.form == "pointer"), None)
    yield from _targets(pointer, until_named) if pointer else [None]
