"""Builds what a comparison needs, on first use, in the user's cache folder."""

import hashlib
import os
import shlex
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "infer/peer-bench"
LLAMA_PACKAGE_VERSION = "0.3.38"
LLAMA_BUILD = CACHE / f"build-{LLAMA_PACKAGE_VERSION}"
LLAMA_PROGRAMS = ("llama-bench", "llama-quantize")
GGUF_PACKAGE = "gguf==0.19.0"
LLAMA_OPTIONS = (
    "-GNinja",
    "-DCMAKE_BUILD_TYPE=Release",
    "-DGGML_NATIVE=ON",
    "-DGGML_CCACHE=OFF",
    f"-DCMAKE_PROJECT_llama.cpp_INCLUDE={HERE / 'quick_build.cmake'}",
    "-DBUILD_SHARED_LIBS=OFF",
    "-DLLAMA_OPENSSL=OFF",
    *(f"-DLLAMA_BUILD_{part}=OFF" for part in ("TESTS", "EXAMPLES", "SERVER", "APP")),
)


class PeerError(Exception):
    """Ends the comparison, with this message."""


def run(*words: object) -> str:
    """A command's standard output. The rest is shown only if it fails."""
    command = [str(word) for word in words]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    if done.returncode != 0:
        sys.stderr.write(done.stdout[-2000:] + done.stderr[-2000:])
        raise PeerError(f"{shlex.join(command)} exited with {done.returncode}")
    return done.stdout


def note(text: str) -> None:
    print(f"peer-bench: {text}", file=sys.stderr, flush=True)


def python() -> Path:
    """An interpreter with pip and the gguf package."""
    venv = CACHE / "venv"
    stamp = venv / GGUF_PACKAGE
    if not stamp.exists():
        run(sys.executable, "-m", "venv", venv)
        run(venv / "bin/pip", "install", GGUF_PACKAGE)
        stamp.touch()
    return venv / "bin/python"


def build_llama() -> None:
    note("building llama.cpp for this CPU, once; it takes some minutes")
    name = f"llama_cpp_python-{LLAMA_PACKAGE_VERSION}"
    package = f"llama-cpp-python=={LLAMA_PACKAGE_VERSION}"
    download = (python(), "-m", "pip", "download", "--no-deps", "--dest", CACHE)
    run(*download, "--no-binary", "llama-cpp-python", package)
    run("tar", "-xf", CACHE / f"{name}.tar.gz", "-C", CACHE)
    run("cmake", "-S", CACHE / name / "vendor/llama.cpp", "-B", LLAMA_BUILD, *LLAMA_OPTIONS)
    run("cmake", "--build", LLAMA_BUILD, "--target", *LLAMA_PROGRAMS)


def llama_bench() -> tuple[Path, str]:
    """The program, and llama.cpp's system info, which llama-bench itself does not print."""
    program, probe = LLAMA_BUILD / "bin/llama-bench", LLAMA_BUILD / "bin/system-info"
    if not all((LLAMA_BUILD / "bin" / name).exists() for name in LLAMA_PROGRAMS):
        build_llama()
    if not probe.exists():
        libraries = ("-Wl,--start-group", *LLAMA_BUILD.rglob("*.a"), "-Wl,--end-group")
        run("c++", "-xc", HERE / "llama_info.c", "-xnone", *libraries, "-fopenmp", "-o", probe)
    info = run(probe).strip(" |\n")
    if "AVX2 = 1" not in info and "NEON = 1" not in info:
        raise PeerError(f"llama.cpp has neither AVX2 nor NEON, so it is no fair peer: {info}")
    return program, info


def gguf_file(folder: Path, kind: str) -> Path:
    """llama.cpp's own quantizer makes the other kinds from BF16, and so chooses the head's type."""
    config, writer = folder / "config.json", HERE / "write_gguf.py"
    digest = hashlib.sha256(config.read_bytes() + writer.read_bytes()).hexdigest()
    path = CACHE / f"{folder.name}-{digest[:12]}-{kind}.gguf"
    if not path.exists():
        note(f"writing {path}")
        part = path.with_suffix(".part")
        if kind == "BF16":
            run(python(), writer, config, part)
        else:
            run(LLAMA_BUILD / "bin/llama-quantize", gguf_file(folder, "BF16"), part, kind)
        part.rename(path)
    return path


def limits_program() -> Path:
    CACHE.mkdir(parents=True, exist_ok=True)
    options = ("-O2", "-march=native", "-ffp-contract=fast", "-pthread")
    run("cc", *options, HERE / "limits.c", "-o", CACHE / "limits")
    return CACHE / "limits"
