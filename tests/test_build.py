"""setup.py takes its levels and flags from the compiler and its target, whatever the machine that runs it."""

import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

SETUP = runpy.run_path(str(Path(__file__).parents[1] / "setup.py"))
unix_levels, msvc_levels, chosen_levels = SETUP["unix_levels"], SETUP["msvc_levels"], SETUP["chosen_levels"]

ALL, BASELINE = ["baseline", "avx2", "avx512"], ["baseline"]
GCC, CLANG = "g++ (Debian 12.2.0-14) 12.2.0", "Apple clang version 16.0.0"
INTEL_MAC, ARM_MAC = "x86_64-apple-darwin23.6.0", "arm64-apple-darwin24.1.0"
UNIVERSAL = "-arch arm64 -arch x86_64"


@pytest.fixture(autouse=True)
def plain_environment(monkeypatch):
    monkeypatch.delenv("ARCHFLAGS", raising=False)
    monkeypatch.delenv("GLMFAST_BUILD_LEVELS", raising=False)


def compiler(triple, version, flags=""):
    """A command that answers as such a compiler would."""
    code = f"import sys; print({triple!r} if '-dumpmachine' in sys.argv else {version!r})"
    return [sys.executable, "-S", "-c", code, *flags.split()]


@pytest.mark.parametrize(
    ("triple", "flags", "archflags", "levels"),
    [
        ("x86_64-linux-gnu", "", "", ALL),
        ("aarch64-linux-gnu", "", "", BASELINE),
        ("aarch64-linux-gnu", "", "-arch x86_64", BASELINE),  # only Apple's compilers are given ARCHFLAGS
        (INTEL_MAC, "", "", ALL),
        (INTEL_MAC, "", "-arch arm64", BASELINE),
        (INTEL_MAC, UNIVERSAL, "-arch arm64", BASELINE),
        (ARM_MAC, "", "", BASELINE),
        (ARM_MAC, "-arch x86_64", "", ALL),
        (ARM_MAC, UNIVERSAL, "-arch x86_64", ALL),
    ],
)
def test_the_target_decides_the_levels(monkeypatch, triple, flags, archflags, levels):
    monkeypatch.setenv("ARCHFLAGS", archflags)
    found = unix_levels(compiler(triple, CLANG, flags))
    assert list(found) == levels
    assert not [flag for flag in found["baseline"] if flag.startswith("-m")]


@pytest.mark.parametrize(("flags", "archflags"), [(UNIVERSAL, ""), ("", UNIVERSAL)])
def test_a_universal_build_keeps_avx_from_its_arm_half(monkeypatch, flags, archflags):
    monkeypatch.setenv("ARCHFLAGS", archflags)
    found = unix_levels(compiler(INTEL_MAC, CLANG, flags))
    assert found["avx2"] == [*found["baseline"], "-Xarch_x86_64", "-mavx2", "-Xarch_x86_64", "-mfma"]


@pytest.mark.parametrize(("version", "tuned"), [(GCC, True), (CLANG, False)])
def test_only_gcc_gets_its_inlining_limits(version, tuned):
    assert ("--param" in " ".join(unix_levels(compiler("x86_64-linux-gnu", version))["avx2"])) == tuned


@pytest.mark.parametrize(("platform", "levels"), [("win-amd64", ALL), ("win-arm64", BASELINE), ("win32", BASELINE)])
def test_msvc_follows_its_platform(platform, levels):
    found = msvc_levels(platform)
    assert list(found) == levels
    assert all(flag.startswith("/") for flags in found.values() for flag in flags)
    assert [level for level, flags in found.items() if "/arch:" in " ".join(flags)] == levels[1:]


@pytest.mark.parametrize(
    "command",
    ["g++", "clang++", "aarch64-linux-gnu-g++", f"clang++ --target=x86_64-apple-macos11 -stdlib=libc++ {UNIVERSAL}"],
)
def test_a_real_compiler_accepts_its_flags_in_silence(tmp_path, command):
    words = command.split()
    if not shutil.which(words[0]):
        pytest.skip(f"needs {words[0]}")
    source = tmp_path / "check.cpp"
    source.write_text("#if defined(__x86_64__) && defined(__AVX2__) != WIDE\n#error wrong level\n#endif\n")
    for level, flags in unix_levels(words).items():
        wide = f"-DWIDE={int(level != 'baseline')}"
        done = subprocess.run([*words, *flags, wide, "-fsyntax-only", source], capture_output=True, text=True)
        assert (done.returncode, done.stderr) == (0, "")


def test_a_level_that_the_target_lacks_is_refused(monkeypatch):
    assert chosen_levels(ALL) == ALL
    monkeypatch.setenv("GLMFAST_BUILD_LEVELS", "avx2")
    assert chosen_levels(ALL) == ["avx2"]
    with pytest.raises(SystemExit, match="this target has baseline"):
        chosen_levels(BASELINE)
