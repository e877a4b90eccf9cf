"""Splits build options into those for the preprocessor and those that the rewritten program keeps."""

import re
from typing import NamedTuple

# Drivers split at spaces outside double quotes. Unlike a shell, they leave backslashes and single quotes alone.
_WORD = re.compile(r'(?:\\"|"(?:\\.|[^"\\])*"|\S)+')


class Options(NamedTuple):
    directives: str  # -D and -U, as source
    include_folders: list[str]
    kept: str


def split_options(options: str) -> Options:
    directives, folders, kept = [], [], ["-w"]
    words = iter(_WORD.findall(options))
    for word in words:
        word = re.sub(r'^"(-[DUI])', r'\1"', word)
        if word[:2] not in ("-D", "-U", "-I"):
            if word not in ("-w", "-Werror"):  # the probes may draw warnings that the source did not
                kept.append(word)
            continue
        value = word[2:] or next(words, "")
        if word[1] == "I":
            folders.append(value.replace('"', ""))
        elif word[1] == "U":
            directives.append(f"#undef {value}\n".replace('"', ""))
        else:
            name, equals, body = re.sub(r'\\(")|"', r"\1", value).partition("=")
            directives.append(f"#define {name} {body if equals else 1}\n")
    return Options("".join(directives), folders, " ".join(kept))
