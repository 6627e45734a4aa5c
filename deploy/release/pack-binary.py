#!/usr/bin/env -S python3 -B
"""Packs a binary, its licences and the examples into FOLDER/tideline-VERSION-PLATFORM.tar.gz, and prints that path."""

import argparse
import tarfile
from pathlib import Path

from common import RELEASE, ROOT, TARGETS, Refusal, add_file, compressing, output_of, run, version, written_whole

ELF_64, MACH_O_64 = b"\x7fELF\x02\x01", b"\xcf\xfa\xed\xfe"
ELF_MACHINES = {62: "linux-amd64", 183: "linux-arm64"}
MACH_O_CPUS = {0x01000007: "darwin-amd64", 0x0100000C: "darwin-arm64"}


def platform_of(binary: Path) -> str:
    with binary.open("rb") as file:
        header = file.read(20)
    if header.startswith(ELF_64):
        return ELF_MACHINES.get(int.from_bytes(header[18:20], "little"), "another Linux architecture")
    if header.startswith(MACH_O_64):
        return MACH_O_CPUS.get(int.from_bytes(header[4:8], "little"), "another macOS architecture")
    raise Refusal(f"{str(binary)!r} is not a 64-bit program for Linux or macOS; give the file that Cargo built")


def check_binary(binary: Path, platform: str) -> None:
    if not binary.is_file():
        raise Refusal(f"{str(binary)!r} is not a file; build it with `cargo build --release --locked`")
    actual = platform_of(binary)
    if actual != platform:
        raise Refusal(f"{str(binary)!r} is built for {actual}, not for {platform}; build it on a {platform} machine")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path)
    parser.add_argument("platform", choices=TARGETS)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--level", type=int, choices=range(10), default=9, help="gzip's level; 0 is the fastest")
    options = parser.parse_args()
    check_binary(options.binary, options.platform)

    name = f"tideline-{version()}-{options.platform}"
    path = options.folder / f"{name}.tar.gz"
    examples = sorted(file for file in (ROOT / "examples").rglob("[!.]*") if file.is_file())
    with written_whole(path) as file, compressing(file, options.level) as gz, tarfile.TarFile(None, "w", gz) as archive:
        # krew refuses an archive that has links, so there is no `kubectl-tideline` in it.
        add_file(archive, f"{name}/tideline", options.binary, mode=0o755)
        add_file(archive, f"{name}/THIRD-PARTY-NOTICES", output_of(RELEASE / "notices.py", options.platform).encode())
        for source in [ROOT / "LICENSE", ROOT / "README.md", *examples]:
            add_file(archive, f"{name}/{source.relative_to(ROOT)}", source)
    print(path)


run(main)
