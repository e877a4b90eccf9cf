"""Finds where generic pointers point, from every value they are given. Not all drivers can tell at run time."""

from collections import defaultdict

from collectors.kernels.rewrite.accesses import Use, variable_behind
from collectors.kernels.rewrite.syntax import Kind, Node
from collectors.kernels.rewrite.tables import Space


class GenericPointers:
    def __init__(self) -> None:
        self._values: defaultdict[int, list[Node | None]] = defaultdict(list)  # None is anything

    def learn(self, function: Node) -> None:
        for node in function.children[-1].walk():
            operands = node.operands
            if node.kind == Kind.CALL and (callee := node.program.definitions.get(operands[0].bare.declared_at)):
                for parameter, argument in zip(callee.parameters, operands[1:], strict=False):
                    if parameter.type.form == "pointer":
                        self._values[parameter.declared_at].append(argument)
            elif not operands or node.type.form != "pointer":
                continue
            elif node.kind == Kind.VARIABLE:
                self._values[node.declared_at].append(operands[-1])
            elif node.operator in ("=", "&") and (target := operands[0].bare).kind == Kind.NAME:
                self._values[target.declared_at].append(operands[1] if node.operator == "=" else None)

    def settled(self, use: Use) -> Use:
        touches = [
            touch._replace(space=self._space_of(use.address(touch)), generic=True)
            if touch.space == "generic"
            else touch
            for touch in use.touches
        ]
        return use._replace(touches=touches)

    def _space_of(self, address: Node) -> Space:
        spaces: set[Space] = set()
        seen, waiting = set[int](), list[Node | None]([address])
        while waiting:
            value = waiting.pop()
            if not (variable := value and variable_behind(value)):
                return "generic"
            target = variable.type.target if variable.type.form == "pointer" else None
            if (space := (target or variable.type).space) != "generic":
                spaces.add(space)
            elif variable.declared_at not in seen:
                seen.add(variable.declared_at)
                waiting += self._values[variable.declared_at]
        return spaces.pop() if len(spaces) == 1 else "generic"
