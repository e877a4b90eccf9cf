"""The steps of a rewrite, in order."""

import sys

from collectors.kernels.base import CannotInspect, Kernel
from collectors.kernels.device import DeviceProcess
from collectors.kernels.rewrite import cache, compiler
from collectors.kernels.rewrite.emit import emit
from collectors.kernels.rewrite.flow import analyze
from collectors.kernels.rewrite.options import split_options
from collectors.kernels.rewrite.preprocess import preprocess
from collectors.kernels.rewrite.routine import ParsedRoutine
from collectors.kernels.rewrite.syntax import Program
from collectors.kernels.rewrite.tables import Instrumented, Rejected, Routine

_MOST_FRAMES = 10_000  # a sum of a thousand terms is a tree as deep
_MOST_PROGRAMS = 4
_FROM_2, _FROM_3 = "__OPENCL_C_VERSION__ >= 200", "__OPENCL_C_VERSION__ >= 300"
_GENERIC = "defined(__opencl_c_generic_address_space)"
_NARROW = "__SIZEOF_POINTER__ == 4"
_answers: dict[tuple[str, str], dict[str, bool]] = {}
_programs: dict[str, Program] = {}  # a program's kernels tend to come one after another


def rewrite(kernel: Kernel, routine: Routine, device: DeviceProcess) -> Instrumented:
    parsed, options = ParsedRoutine(routine), split_options(kernel.options).kept
    on_pocl = kernel.device.is_cpu and "Portable Computing Language" in kernel.device.platform
    sys.setrecursionlimit(max(sys.getrecursionlimit(), _MOST_FRAMES))
    try:
        program = parse(kernel, device)
        result = emit(program, analyze(program, kernel.identity.name), parsed, options, on_pocl)
    except RecursionError:
        raise CannotInspect("the source nests too deeply") from None
    if trouble := device.call(compiler.trouble_with, result.source, result.options, kernel.identity.name):
        raise Rejected(trouble)
    cache.store(kernel, routine, program.source.included, result)
    return result


def parse(kernel: Kernel, device: DeviceProcess) -> Program:
    key = cache.program_key(kernel)
    program = _programs.pop(key, None)
    if not program or not cache.unchanged(program.source.included):
        options = split_options(kernel.options)

        def ask(conditions: list[str]) -> dict[str, bool]:
            return device.call(compiler.answer, options.kept, conditions)

        answers = _answers.setdefault((cache.compiler_key(kernel), options.kept), {})
        source = preprocess(kernel, options, answers, ask, also=(_FROM_2, _FROM_3, _GENERIC, _NARROW))
        version = "3.0" if answers[_FROM_3] else "2.0" if answers[_FROM_2] else "1.2"
        program = Program(source, version, generic=answers[_GENERIC], wide=not answers[_NARROW])
    _programs[key] = program
    for old in list(_programs)[:-_MOST_PROGRAMS]:
        del _programs[old]
    return program
