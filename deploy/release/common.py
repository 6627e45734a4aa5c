"""What the release's Python scripts share."""

from __future__ import annotations

import gzip
import io
import os
import signal
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

RELEASE = Path(__file__).resolve().parent
ROOT = RELEASE.parent.parent

# Rust's target for each platform that has a command-line archive.
TARGETS = {
    "darwin-amd64": "x86_64-apple-darwin",
    "darwin-arm64": "aarch64-apple-darwin",
    "linux-amd64": "x86_64-unknown-linux-gnu",
    "linux-arm64": "aarch64-unknown-linux-gnu",
}


class Refusal(Exception):
    """A mistake in the input. Its message names the cause and the fix."""


def run(main: Callable[[], None]) -> None:
    """Runs a script, and reports its failure without a traceback."""
    # Python's default would end the process without removing what it has half written.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        main()
    except (Refusal, OSError) as error:
        sys.exit(f"{Path(sys.argv[0]).name}: {error}")


def output_of(program: str | Path, *arguments: str) -> str:
    """Runs a program in the root of the repository. Its errors go to standard error."""
    try:
        result = subprocess.run([program, *arguments], cwd=ROOT, stdout=subprocess.PIPE, encoding="utf-8", check=False)
    except FileNotFoundError:
        raise Refusal(f"{program} is not on PATH; docs/releasing.md says how to install it") from None
    if result.returncode != 0:
        raise Refusal(f"{Path(program).name} failed, for the reason above")
    return result.stdout


def version() -> str:
    return output_of(RELEASE / "version").strip()


def shipped_crates(target: str) -> set[tuple[str, str]]:
    """The name and version of each crate that the binary is made from, without those of tests and build scripts."""
    tree = output_of(
        "cargo", "tree", "--locked", "--package=tideline", "--edges=normal", "--prefix=none", f"--target={target}"
    )
    return {(name, number.removeprefix("v")) for name, number, *_ in map(str.split, tree.splitlines())}


@contextmanager
def written_whole(path: Path) -> Iterator[IO[bytes]]:
    """Opens a file that takes the place of `path` only if the block ends without an error."""
    if not path.parent.is_dir():
        raise Refusal(f"{str(path.parent)!r} is not a folder; create it first")
    with tempfile.TemporaryDirectory(prefix=".partial.", dir=path.parent) as scratch:
        partial = Path(scratch, path.name)
        with partial.open("wb") as file:
            yield file
        os.replace(partial, path)


def compressing(file: IO[bytes], level: int = 9) -> gzip.GzipFile:
    """The header gets no name or time, so that the same content gives the same bytes."""
    return gzip.GzipFile("", "wb", level, file, mtime=0)


def add_file(archive: tarfile.TarFile, name: str, content: bytes | Path, mode: int = 0o644) -> None:
    """Adds a file without its owner or time, so that the same content gives the same archive."""
    entry = tarfile.TarInfo(name)
    entry.mode = mode
    entry.size = len(content) if isinstance(content, bytes) else content.stat().st_size
    with io.BytesIO(content) if isinstance(content, bytes) else content.open("rb") as file:
        archive.addfile(entry, file)
