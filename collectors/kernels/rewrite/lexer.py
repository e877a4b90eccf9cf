"""Preprocessing tokens for pcpp, whose own lexer splits numbers such as 1.f and 0x1p-3, and operators such as ^=."""

import re
from collections.abc import Iterator
from typing import Self

_OPERATORS = {
    "##": "DPOUND", "#": "POUND", "+": "PLUS", "-": "MINUS", "*": "STAR", "/": "FSLASH", "%": "PERCENT", "|": "BAR",
    "&": "AMPERSAND", "~": "TILDE", "^": "HAT", "<": "LESS", ">": "GREATER", "!": "EXCLAMATION", "?": "QUESTION",
    "(": "LPAREN", ")": "RPAREN", ",": "COMMA", ":": "COLON", "<<": "LSHIFT", ">>": "RSHIFT", "<=": "LESSEQUAL",
    ">=": "GREATEREQUAL", "||": "LOGICALOR", "&&": "LOGICALAND", "==": "EQUALITY", "!=": "INEQUALITY",
}  # fmt: skip
_TOKEN = re.compile(
    r"""(?P<CPP_WS>[^\S\n]+|\n)
      | (?P<CPP_COMMENT1>/\*(?s:.*?)(?:\*/|\Z))
      | (?P<CPP_COMMENT2>//.*)
      | (?P<CPP_INTEGER>\.?\d(?:[eEpP][+-]|[\w.])*)
      | (?P<CPP_ID>(?:[\w$]|\\[uU])+)
      | (?P<CPP_STRING>"(?:[^"\\\n]|\\.)*")
      | (?P<CPP_CHAR>'(?:[^'\\\n]|\\.)*')
      | (?P<CPP_LINECONT>\\[ \t]*\n)
      | (?P<other>\#\#|\.\.\.|->|\+\+|--|&&|\|\||(?:<<|>>|[-+*/%&|^<>=!])=|<<|>>|.)""",
    re.VERBOSE,
)
_COMMENT_OR_LITERAL = re.compile(r"""//(?:\\\n|.)*|/\*(?s:.*?)(?:\*/|\Z)|("(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*')""")
SPLICE = re.compile(r"\\[ \t]*\n")


def plain_lines(text: str) -> str:
    """Whichever system's editor saved it."""
    return re.sub(r"\r\n?", "\n", text.removeprefix("\ufeff").rstrip("\0"))


class Token:
    def __init__(self, type: str, value: str, source: str = "", lineno: int = 0) -> None:
        self.type, self.value, self.source, self.lineno = type, value, source, lineno

    def __copy__(self) -> "Token":
        copied = Token(self.type, self.value, self.source, self.lineno)
        if hasattr(self, "expanded_from"):  # pcpp appends to it, so a copy needs its own
            copied.expanded_from = list(self.expanded_from)
        return copied

    expanded_from: list[str]


def scan(text: str) -> Iterator[tuple[Token, int]]:
    """Each token with its offset."""
    for match in _TOKEN.finditer(text):
        kind, value = str(match.lastgroup), match[0]
        if kind == "other":
            kind = "CPP_" + _OPERATORS.get(value, "OTHER")
        elif kind == "CPP_LINECONT":
            value = value[1:-1]
        yield Token(kind, value), match.start()


def without_comments(text: str) -> str:
    """Each line stays where it was."""
    return _COMMENT_OR_LITERAL.sub(lambda found: found[1] or " " + "\n" * found[0].count("\n"), text)


class Lexer:
    """The part of PLY's interface that pcpp uses."""

    def input(self, text: str) -> None:
        self._tokens = scan(text)

    def token(self) -> Token | None:
        return next(self._tokens, (None,))[0]

    def clone(self) -> Self:
        return type(self)()
