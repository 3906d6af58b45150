"""Build each Cython module once per instruction set of the target; glmfast/_native picks one at import."""

import importlib.util
import os
import subprocess
from itertools import chain, pairwise
from pathlib import Path

import numpy as np
from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

# The rows and columns of each level's X'WX register tile, which must fit in its registers.
TILES = {"baseline": (3, 3), "avx2": (3, 4), "avx512": (4, 4)}
AVX2 = ["-mavx2", "-mfma"]
X86_FLAGS = {"avx2": AVX2, "avx512": [*AVX2, "-mavx512f", "-mavx512cd", "-mavx512dq"]}

UNIX_FLAGS = ["-O3", "-g0", "-std=c++17", "-fno-math-errno", "-fno-wrapv"]
UNIX_FLAGS += ["-DHAVE___BUILTIN_PREFETCH=1"]  # without which NumPy's NPY_PREFETCH does nothing
GCC_FLAGS = [
    "--param=max-inline-insns-single=400",  # these three, since a call in the row loop spills every vector register
    "--param=inline-unit-growth=200",
    "--param=large-function-growth=400",
    "-Wno-uninitialized",  # GCC 12 mistakes its own AVX-512 headers for uses of uninitialised values
    "-Wno-maybe-uninitialized",
    "-Wno-unused-function",  # Cython writes converters for every enumeration
    "-Wno-psabi",  # notes on how GCC 9 passed vectors on aarch64
]
# macOS's loader would share an inline function between modules, and so between levels, unless it is hidden.
CLANG_FLAGS = ["-fvisibility=hidden", "-Wno-unused-function"]
MSVC_FLAGS = ["/O2", "/std:c++17", "/bigobj", "/D_USE_MATH_DEFINES"]

SANITIZE = bool(os.environ.get("GLMFAST_SANITIZE"))
SANITIZER_FLAGS = ["-fsanitize=address,bounds,alignment,signed-integer-overflow", "-fno-sanitize-recover=all"]
DIRECTIVES = {
    "language_level": 3,
    "cdivision": True,
    "auto_pickle": False,
    "boundscheck": SANITIZE,
    "wraparound": False,
    "freethreading_compatible": True,
}
CORES = os.cpu_count() or 1


def msvc_levels(platform):
    """The flags of each level that MSVC can build for a platform, such as win-amd64."""
    wider = {"avx2": ["/arch:AVX2"], "avx512": ["/arch:AVX512"]} if platform == "win-amd64" else {}
    return {level: MSVC_FLAGS + flags for level, flags in ({"baseline": []} | wider).items()}


def unix_levels(command):
    """The flags of each level that a GCC or clang command can build. It is asked, since it may be a cross compiler."""
    machines = target_machines(command)
    common = UNIX_FLAGS + (CLANG_FLAGS if "clang" in ask(command, "--version").partition("\n")[0] else GCC_FLAGS)
    only_x86 = ["-Xarch_x86_64"] if len(machines) > 1 else []  # a universal build compiles every slice in one call
    wider = X86_FLAGS if machines & {"x86_64", "amd64"} else {}
    return {"baseline": common} | {
        level: common + [word for flag in flags for word in (*only_x86, flag)] for level, flags in wider.items()
    }


def target_machines(command):
    """The processors that a command compiles for. Apple's -arch names them, and ARCHFLAGS overrides Python's own."""
    triple = ask(command, "-dumpmachine")
    words = os.environ.get("ARCHFLAGS", "").split() or command
    named = {machine for flag, machine in pairwise(words) if flag == "-arch"}
    return named if named and "-apple-" in triple else {triple.partition("-")[0]}


def ask(command, option):
    return subprocess.run([*command, option], stdout=subprocess.PIPE, text=True, check=True).stdout


def chosen_levels(possible):
    wanted = os.environ.get("GLMFAST_BUILD_LEVELS", "").split() or list(possible)
    if not set(wanted) <= set(possible):
        raise SystemExit(f"GLMFAST_BUILD_LEVELS is {' '.join(wanted)!r}, but this target has {', '.join(possible)}.")
    return wanted


def extension(name, source):
    return Extension(f"glmfast._native.{name}", [source.as_posix()], language="c++")


class BuildLevels(build_ext):
    """Choose the levels and their flags once the compiler, and so the target, is known."""

    def build_extensions(self):
        is_msvc = self.compiler.compiler_type == "msvc"
        flags = msvc_levels(self.plat_name) if is_msvc else unix_levels(self.compiler.compiler_so_cxx)
        self.extensions[:] = prepare(PORTABLE, "baseline", flags["baseline"])
        for level in chosen_levels(flags):
            self.extensions += prepare(KERNELS[level], level, flags[level])
        super().build_extensions()


def prepare(modules, level, flags):
    """Translate modules to C++, and give them a level's settings."""
    translated = cythonize(
        modules, build_dir=f"build/{level}", include_path=["src"], compiler_directives=DIRECTIVES, nthreads=CORES
    )
    xsimd_folder = importlib.util.find_spec("pythran").submodule_search_locations[0]
    for module, translation in zip(modules, translated, strict=True):
        module.sources, module.include_dirs = translation.sources, [xsimd_folder, np.get_include()]
        module.extra_compile_args = flags + ([*SANITIZER_FLAGS, "-O1", "-g1"] if SANITIZE else [])
        module.extra_link_args = SANITIZER_FLAGS if SANITIZE else []
        module.define_macros = [
            ("TILE_ROWS", str(TILES[level][0])),
            ("TILE_COLUMNS", str(TILES[level][1])),
            ("NPY_NO_DEPRECATED_API", "NPY_2_0_API_VERSION"),
        ]
    return modules


PORTABLE = [extension("cpu_baseline", Path("src/cpu.pyx")), extension("enums", Path("src/enums.pyx"))]
SOURCES = [path for path in sorted(Path("src").glob("*.pyx")) if path.stem not in ("cpu", "enums")]
KERNELS = {level: [extension(f"{path.stem}_{level}", path) for path in SOURCES] for level in TILES}

if __name__ == "__main__":
    setup(
        ext_modules=[*PORTABLE, *chain(*KERNELS.values())],
        cmdclass={"build_ext": BuildLevels},
        options={"build_ext": {"parallel": CORES}},
    )
