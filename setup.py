"""Build each Cython module once per instruction set; glmfast/_native picks one at import."""

import importlib.util
import os
import platform
from pathlib import Path

import numpy as np
from Cython.Build import cythonize
from setuptools import Extension, setup

WINDOWS = os.name == "nt"
# Compiler flags, and the rows and columns of the X'WX register tile, which must fit in the level's registers.
LEVELS = {"baseline": ([], (3, 3))}
if platform.machine().lower() in ("x86_64", "amd64"):
    AVX2 = ["-mavx2", "-mfma"]
    LEVELS["avx2"] = (["/arch:AVX2"] if WINDOWS else AVX2, (3, 4))
    LEVELS["avx512"] = (["/arch:AVX512"] if WINDOWS else [*AVX2, "-mavx512f", "-mavx512cd", "-mavx512dq"], (4, 4))

# GCC 12 mistakes its own AVX-512 headers for uses of uninitialised values.
GNU_FLAGS = [
    "-O3",
    "-g0",
    "-std=c++17",
    "-fno-math-errno",
    "-fno-wrapv",
    "--param=max-inline-insns-single=400",  # these three, since a call in the row loop spills every vector register
    "--param=inline-unit-growth=200",
    "--param=large-function-growth=400",
    "-Wno-uninitialized",
    "-Wno-maybe-uninitialized",
    "-Wno-unused-function",  # Cython writes converters for every enumeration
]
COMMON_FLAGS = ["/O2", "/std:c++17"] if WINDOWS else GNU_FLAGS
DIRECTIVES = {"language_level": 3, "cdivision": True, "auto_pickle": False, "boundscheck": False, "wraparound": False}
LINK_FLAGS = []
if os.environ.get("GLMFAST_SANITIZE"):
    LINK_FLAGS = ["-fsanitize=address,bounds", "-fno-sanitize-recover=all"]
    COMMON_FLAGS = [*COMMON_FLAGS, *LINK_FLAGS, "-O1", "-g1"]
    DIRECTIVES["boundscheck"] = True
XSIMD_FOLDER = importlib.util.find_spec("pythran").submodule_search_locations[0]
CORES = os.cpu_count() or 1


def extensions(level, sources):
    flags, (tile_rows, tile_columns) = LEVELS[level]
    names = [path.stem if path.stem == "enums" else f"{path.stem}_{level}" for path in sources]
    modules = cythonize(
        [
            Extension(f"glmfast._native.{name}", [path.as_posix()], language="c++")
            for name, path in zip(names, sources, strict=True)
        ],
        build_dir=f"build/{level}",
        include_path=["src"],
        compiler_directives=DIRECTIVES,
    )
    for module in modules:  # only now, since cythonize remembers each source's settings from one level to the next
        module.include_dirs = [XSIMD_FOLDER, np.get_include()]
        module.extra_compile_args, module.extra_link_args = COMMON_FLAGS + flags, LINK_FLAGS
        module.define_macros = [
            ("TILE_ROWS", str(tile_rows)),
            ("TILE_COLUMNS", str(tile_columns)),
            ("NPY_NO_DEPRECATED_API", "NPY_2_0_API_VERSION"),
        ]
    return modules


portable = [Path("src/cpu.pyx"), Path("src/enums.pyx")]
kernels = sorted(set(Path("src").glob("*.pyx")) - set(portable))
levels = os.environ.get("GLMFAST_BUILD_LEVELS", " ".join(LEVELS)).split()
setup(
    ext_modules=extensions("baseline", portable) + [each for level in levels for each in extensions(level, kernels)],
    options={"build_ext": {"parallel": CORES}},
)
