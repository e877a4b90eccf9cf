"""Expands the program's own macros and includes, and remembers where each line came from.

The device's macros stay as they are. A condition that depends on them is a question for the device's compiler.
"""

import re
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from typing import Any

import pcpp

from collectors.kernels.base import CannotInspect, Kernel, bytes_of, printable, text_of
from collectors.kernels.includes import SOURCE_NAME
from collectors.kernels.rewrite.cache import digest_of_file
from collectors.kernels.rewrite.lexer import SPLICE, Lexer, Token, plain_lines, scan
from collectors.kernels.rewrite.options import Options
from trace_store.kernel_reports import Place, SourceFile

MOST_TOKENS = 4_000_000
_MOST_LINES = 1_000_000
_MOST_NESTED_INCLUDES = 100
_BEYOND_PCPP = re.compile(r"[/%'uU]|^0\d")
Ask = Callable[[list[str]], dict[str, bool]]  # may answer only the first


@dataclass
class Preprocessed:
    text: str  # ASCII, so that clang's offsets are Python's
    files: list[SourceFile]
    included: dict[str, str]  # the digest of each path that was tried
    starts: list[int]
    places: list[Place]

    def place(self, offset: int) -> Place:
        return self.places[max(bisect_right(self.starts, offset) - 1, 0)]

    def where(self, offset: int) -> str:
        place = self.place(offset)
        return f"{self.files[place.file].path}:{place.line}"


def preprocess(
    kernel: Kernel, options: Options, answers: dict[str, bool], ask: Ask, also: Sequence[str] = ()
) -> Preprocessed:
    """Each pass takes the open questions to be false, and is right if the device agrees. `also` are asked too."""
    while True:
        run = _Pass(kernel, options, answers)
        tokens = run.tokens()
        while questions := [question for question in (*also, *run.questions) if question not in answers]:
            answers |= ask(questions)
            if any(answers.get(question) for question in run.questions):
                break
        else:
            if run.errors:
                raise CannotInspect(f"the source could not be preprocessed: {run.errors[0]}")
            return run.result(tokens)


@dataclass
class _Reading:
    name: str
    folder: Path | None
    shift: int = 0  # what #line adds to the line numbers


class _Pass(pcpp.Preprocessor):  # type: ignore[misc]
    def __init__(self, kernel: Kernel, options: Options, answers: dict[str, bool]) -> None:
        super().__init__(Lexer())
        del self.macros["__PCPP__"]
        self.auto_pragma_once_enabled = False
        self.rewrite_paths: list[str] = []
        self.questions: dict[str, None] = {}
        self.errors: list[str] = []
        self._kernel, self._options, self._answers = kernel, options, answers
        self._reading: list[_Reading] = []
        self._lines: dict[str, dict[int, str]] = {}
        self._included: dict[str, str] = {}
        self._undefined: set[str] = set()
        self._names: dict[str, str] = {}
        self._work = 0

    def tokens(self) -> list[Token]:
        try:
            tokens = list(self._read(self._options.directives, "the build options", None, ""))
            return [*tokens, *self._read(self._kernel.source, SOURCE_NAME, None, SOURCE_NAME)]
        except IndexError:  # pcpp takes for granted that a directive has its operands
            self.errors.append(f"{self._reading[-1].name}: a directive is incomplete")
            return []

    def result(self, tokens: list[Token]) -> Preprocessed:
        rows: list[tuple[str, int, list[str]]] = []
        for token in _with_pragma_operators([token for token in tokens if token.type != "CPP_WS"]):
            if not rows or rows[-1][:2] != (token.source, token.lineno):
                rows.append((token.source, token.lineno, []))
            rows[-1][2].append(token.value if token.value.isascii() else _escaped(token))
        used = {name for name, _, _ in rows}
        numbers = {name: number for number, name in enumerate(name for name in self._lines if name in used)}
        lines = [" ".join(words) + "\n" for _, _, words in rows]
        return Preprocessed(
            text="".join(lines),
            files=[SourceFile(path=printable(name), text=self._text_of(name)) for name in numbers],
            included=self._included,
            starts=list(accumulate(map(len, lines), initial=0))[:-1],
            places=[Place(file=numbers[name], line=line) for name, line, _ in rows],
        )

    def _text_of(self, name: str) -> str:
        lines = self._lines[name]
        return printable("\n".join(lines.get(number, "") for number in range(1, max(lines) + 1)))

    def _read(self, text: str, name: str, folder: Path | None, identity: str) -> Iterator[Token]:
        self._reading.append(_Reading(name, folder))
        yield from self.parsegen(plain_lines(text), name, identity)
        self._reading.pop()

    def group_lines(self, text: str, _: str) -> Iterator[list[Token]]:
        """pcpp acts on each line before it takes the next, so a #line is in force in time."""
        reading, physical = self._reading[-1], text.split("\n")
        pieces = SPLICE.split(text + "\n")
        joined = "".join(pieces)
        splices = list(accumulate(map(len, pieces[:-1])))
        line: list[Token] = []
        newlines = kept = 0
        for token, offset in scan(joined):
            number = 1 + newlines + bisect_right(splices, offset)
            token.source, token.lineno = reading.name, number + reading.shift
            newlines += token.value.count("\n")
            # pcpp would give it the line on which the call of a macro around it begins.
            if token.value == "__LINE__" and next((t.value for t in line if t.type != "CPP_WS"), "") != "#":
                token.type, token.value = "CPP_INTEGER", str(token.lineno)
            line.append(token)
            if token.type.startswith("CPP_COMMENT"):
                token.type, token.value = "CPP_WS", " "
            elif token.value == "\n":
                lines = self._lines.setdefault(reading.name, {})
                for index in range(kept, min(number, len(physical))):
                    lines.setdefault(index + 1 + reading.shift, physical[index])
                kept = number
                yield line
                line = []

    def expand_macros(self, tokens: list[Token], expanding_from: list[str] | None = None) -> list[Token]:
        self._work += len(tokens) + 1
        if self._work > MOST_TOKENS:
            raise CannotInspect(f"the source expands to more than {MOST_TOKENS:,} tokens")
        expanded: list[Token] = []
        # pcpp copies the rest of its input at each macro call, so it gets a statement at a time.
        depth = start = 0
        for end, token in enumerate(tokens, 1):
            depth += (token.value == "(") - (token.value == ")")
            if end == len(tokens) or (token.value == ";" and not depth):
                expanded += super().expand_macros([t.__copy__() for t in tokens[start:end]], expanding_from or [])
                start = end
        return expanded

    def macro_expand_args(self, macro: Any, args: list[list[Token]]) -> list[Token]:
        # Outside GNU C, `, ##__VA_ARGS__` keeps its comma in a macro that has no other parameter.
        while len(macro.arglist) == 1 and macro.var_comma_patch:
            macro.value[macro.var_comma_patch.pop() + 1] = Token("CPP_WS", " ")
        # A macro around this one would have expanded the device's macros before they became a string.
        for number, _ in macro.str_patch if self.linemacrodepth > 1 else []:
            for token in args[number]:
                if token.type == "CPP_ID" and self.on_unknown_macro_in_defined_expr(token):
                    self.on_error(token.source, token.lineno, f"the device's macro {token.value} is made a string")
        expanded: list[Token] = super().macro_expand_args(macro, args)
        return expanded

    def include(self, tokens: list[Token], _: list[Token]) -> Iterator[Token]:
        written = "".join(token.value for token in tokens).strip()
        name, here = written[1:-1], self._reading[-1]
        if len(self._reading) > _MOST_NESTED_INCLUDES:
            raise CannotInspect(f"includes nest more than {_MOST_NESTED_INCLUDES} deep at {here.name}")
        beside = [here.folder] if here.folder and written.startswith('"') else []
        for folder in (*beside, None, *self._options.include_folders, "."):
            if folder is None:
                given = next((n for n in (str(Path(here.name).parent / name), name) if n in self._kernel.headers), None)
                if given is None:
                    continue
                identity, text, home = given, self._kernel.headers[given], None
            else:
                path = (self._kernel.folder / folder / name).absolute()
                self._included[str(path)] = digest_of_file(path)
                if not self._included[str(path)]:
                    continue
                identity, text, home = str(path.resolve()), text_of(path.read_bytes()), path.parent
            if identity not in self.include_once:
                shown = self._names.setdefault(identity, identity if name in self._lines else name)
                yield from self._read(text, shown, home, identity)
            return
        self.on_error(tokens[0].source, tokens[0].lineno, f"{written} was not found")

    def evalexpr(self, tokens: list[Token]) -> tuple[int, None]:
        tokens = self._settle_defined(self.expand_macros(self._settle_defined(tokens)))
        for token in tokens:
            if token.value in self._undefined and token.value not in self.macros:
                token.type, token.value = "CPP_INTEGER", "0"
        # pcpp divides as Python does, and misreads some literals.
        if any(token.type in ("CPP_ID", "device") or _BEYOND_PCPP.search(token.value) for token in tokens):
            return self._device_says(" ".join(token.value for token in tokens)), None
        return super().evalexpr(tokens)[0], None

    def _settle_defined(self, tokens: list[Token]) -> list[Token]:
        settled, rest = [], (token for token in tokens if token.type != "CPP_WS")
        for token in rest:
            if token.value == "defined":
                if (name := next(rest, token).value) == "(":
                    name, _ = next(rest, token).value, next(rest, token)
                if name in self.macros or name in self._undefined:
                    token = Token("CPP_INTEGER", str(int(name in self.macros)), token.source, token.lineno)
                else:
                    token = Token("device", f"defined({name})", token.source, token.lineno)
            settled.append(token)
        return settled

    def _device_says(self, question: str) -> bool:
        if question not in self._answers:
            self.questions[question] = None
        return self._answers.get(question, False)

    def on_unknown_macro_in_defined_expr(self, token: Token) -> bool:
        return token.value not in self._undefined and self._device_says(f"defined({token.value})")

    def undef(self, tokens: list[Token]) -> None:
        self._undefined.add(tokens[0].value)
        super().undef(tokens)

    def on_directive_handle(self, directive: Token, rest: list[Token], _: bool, before: list[Token]) -> bool | None:
        if directive.value == "undef" and rest and rest[0].value not in self.macros:
            _as_one_token(before[0], [directive, *rest], f"undef {rest[0].value}")  # it may be the device's
            return None
        return True

    def on_directive_unknown(self, directive: Token, rest: list[Token], _: bool, before: list[Token]) -> bool | None:
        words = "".join(token.value for token in rest)
        if directive.value == "pragma":
            if rest[0].value in ("push_macro", "pop_macro"):
                self.on_error(directive.source, directive.lineno, f"#pragma {rest[0].value} is not supported")
            if rest[0].value not in ("OPENCL", "STDC"):
                words = rest[0].value + " ".join(["", *(token.value for token in self.expand_macros(rest[1:]))])
            _as_one_token(before[0], [directive, *rest], f"pragma {words}")
            return None
        if directive.value == "line" or directive.value.isdigit():
            words = "".join(t.value for t in self.expand_macros(rest)) if directive.value == "line" else words
            number = "" if directive.value == "line" else f"{directive.value} "
            if (found := re.match(r'(\d{1,9})\s*(?:"(.*?)")?', number + words)) and 0 < int(found[1]) < _MOST_LINES:
                reading = self._reading[-1]
                reading.name = found[2] or reading.name
                reading.shift += int(found[1]) - directive.lineno - 1
        elif directive.value != "warning":
            self.on_error(directive.source, directive.lineno, f"#{directive.value} {words}")
        return True

    def on_error(self, file: str, line: int, message: str) -> None:
        self.errors.append(printable(f"{file}:{line}: {message}"))


def _as_one_token(pound: Token, rest: list[Token], directive: str) -> None:
    """For a directive that pcpp passes through, and that needs a line of its own."""
    pound.value = f"\n#{directive}\n"
    for token in rest:
        token.type = "CPP_WS"


def _with_pragma_operators(tokens: list[Token]) -> Iterator[Token]:
    """Turns _Pragma("...") into a directive, to which clang gives plain offsets."""
    rest = iter(tokens)
    for token in rest:
        if token.value == "_Pragma":
            _, text, _ = (next(rest, token).value for _ in range(3))
            token.value = "\n#pragma " + re.sub(r'\\(["\\])', r"\1", text[1:-1]) + "\n"
        yield token


def _escaped(token: Token) -> str:
    if token.type == "CPP_ID":
        return "".join(letter if letter.isascii() else f"\\U{ord(letter):08x}" for letter in token.value)
    return "".join(chr(b) if b < 128 else f"\\{b:o}" for b in bytes_of(token.value))
