"""Gets the capture library into a program, whichever APIs and whichever OpenCL loader it uses."""

import os
import re
import subprocess
import zlib
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from platformdirs import user_cache_path

from collectors.native import wire
from collectors.profile import APIS
from trace_store.errors import GpulaneError

_SONAME = "libOpenCL.so.1"
_DEFAULT_DATA_DIRS = "/usr/local/share:/usr/share"
_SHELL = Path("/bin/sh")
_SHIM = wire.SHIM_FOLDER / _SONAME


def supports_layers(loader: Path) -> bool:
    return b"OPENCL_LAYERS" in loader.read_bytes()


def find_loader(program: Path | None = None, environment: dict[str, str] | None = None) -> Path | None:
    """The libOpenCL.so.1 that the program would get, as the dynamic linker resolves it."""
    environment = dict(os.environ if environment is None else environment) | {"LD_PRELOAD": _SONAME}
    for candidate in (program or _SHELL, _SHELL):  # ldd refuses a script
        with suppress(OSError, subprocess.TimeoutExpired):
            listed = subprocess.run(
                ["ldd", candidate], env=environment, stdin=subprocess.DEVNULL, capture_output=True, timeout=10
            )
            if listed.returncode == 0:
                found = re.search(rf"^\s*{re.escape(_SONAME)} => (.+) \(0x", os.fsdecode(listed.stdout), re.MULTILINE)
                return Path(found[1]).absolute() if found else None
    return None


def loaders_in(pid: int) -> set[Path]:
    """The loaders that a running process has mapped."""
    with suppress(OSError):
        maps = os.fsdecode(Path(f"/proc/{pid}/maps").read_bytes())
        return {Path(path) for path in re.findall(r" (/.*/libOpenCL[^/]*\.so[.\d]*)$", maps, re.MULTILINE)}
    return set()


def inject(
    environment: dict[str, str], program: Path, pool_address: str, loader: Path | None, apis: Collection[str] = APIS
) -> dict[str, str]:
    """The environment that makes the program and its children report to the pool.

    `loader` names a loader that ignores layers and that the program finds in a way of its own.
    """
    layer = str(wire.layer_path())
    if ":" in layer:
        raise GpulaneError(f"a layer whose path has a colon cannot be loaded, so install gpulane elsewhere: {layer}")
    if loader and not loader.is_file():
        raise GpulaneError(f"the loader {loader} does not exist")
    injected = environment | {wire.POOL_VARIABLE: pool_address, wire.LAYER_VARIABLE: layer}
    if "opencl" in apis:
        _add_opencl(injected, program, loader)
    if preloaded := [api for api in ("opengl", "vaapi") if api in apis]:
        injected[wire.APIS_VARIABLE] = ",".join(preloaded)
        # Last, so that the user's own come first. The sanitizer's option is for programs that have their own defaults.
        injected["LD_PRELOAD"] = ":".join(filter(None, [injected.get("LD_PRELOAD"), str(_preload_path())]))
        _prepend(injected, "ASAN_OPTIONS", "verify_asan_link_order=0")
    if "vulkan" in apis:
        injected["XDG_DATA_DIRS"] = f"{injected.get('XDG_DATA_DIRS') or _DEFAULT_DATA_DIRS}:{wire.VULKAN_DATA}"
    if "itt" in apis:
        injected["INTEL_LIBITTNOTIFY64"] = layer
    return injected


def without_injection(environment: dict[str, str]) -> dict[str, str]:
    """The program's environment as its own, for a process that is not to be recorded."""
    ours = wire.POOL_VARIABLE, wire.LAYER_VARIABLE, wire.LOADER_VARIABLE, wire.APIS_VARIABLE
    own = {}
    for name, value in environment.items():
        entries = value.split(":")
        kept = [one for one in entries if not one.startswith(str(wire.LIBRARIES)) and wire.PRELOAD.name not in one]
        if kept and name not in ours:
            own[name] = ":".join(kept)
    return own


def _preload_path() -> Path:
    """The dynamic linker expands $PLATFORM, and so gives a 32-bit process an empty library of its own kind."""
    folder = wire.PRELOAD.parent
    if " " in str(folder):  # LD_PRELOAD has no way to quote one
        link = user_cache_path("gpulane", ensure_exists=True) / f"preload-{zlib.crc32(bytes(folder)):08x}"
        if " " in str(link):
            raise GpulaneError(f"a library whose path has a space cannot be preloaded, so install gpulane elsewhere, "
                               f"or leave opengl and vaapi out with --api: {wire.PRELOAD}")  # fmt: skip
        with suppress(FileExistsError):
            link.symlink_to(folder)
        folder = link
    return folder / ("$PLATFORM" if (folder / "x86_64").is_dir() else "") / wire.PRELOAD.name


def _add_opencl(injected: dict[str, str], program: Path, loader: Path | None) -> None:
    found = loader or find_loader(program, injected)
    # ocl-icd 2.3.1 cuts the variable after its first entry, and children inherit what is left.
    _prepend(injected, "OPENCL_LAYERS", injected[wire.LAYER_VARIABLE])
    if found and found != _SHIM and not supports_layers(found):
        injected[wire.LOADER_VARIABLE] = str(found.absolute())
        _prepend(injected, "LD_LIBRARY_PATH", str(wire.SHIM_FOLDER))
        # Preloading also beats a search path built into the program, but it upsets sanitizers, so it comes last.
        if loader or find_loader(program, injected) != _SHIM:
            if " " in str(_SHIM):
                raise GpulaneError(f"{found} ignores layers, and a library whose path has a space cannot be preloaded "
                                   f"in its place, so install gpulane elsewhere: {_SHIM}")  # fmt: skip
            _prepend(injected, "LD_PRELOAD", str(_SHIM))


def _prepend(environment: dict[str, str], variable: str, entry: str) -> None:
    rest = environment.get(variable)
    environment[variable] = f"{entry}:{rest}" if rest else entry
