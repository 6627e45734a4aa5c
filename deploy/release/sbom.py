#!/usr/bin/env -S python3 -B
"""Writes an SBOM in SPDX's JSON format, with the crates in any platform's binary and the images' Debian packages."""

import argparse
import io
import os
import re
import tarfile
import tempfile
from pathlib import Path

from common import ROOT, TARGETS, output_of, run, shipped_crates, version, written_whole
from oci import Image

PACKAGE_RECORDS = Path("var/lib/dpkg/status.d")
OS_RELEASE = Path("etc/os-release")


def shipped_lock_file() -> str:
    """Cargo.lock also lists crates that only the tests use, and a scanner would report their flaws as Tideline's."""
    shipped = set().union(*map(shipped_crates, TARGETS.values()))
    head, *packages = (ROOT / "Cargo.lock").read_text().split("[[package]]")
    kept = [package for package in packages if re.findall(r'name = "(.*)"\nversion = "(.*)"', package)[0] in shipped]
    return "[[package]]".join([head, *kept])


def copy_package_records(image: Image, folder: Path) -> None:
    """Copies the files from which syft learns an image's packages."""
    for layer in image.layers:
        with tarfile.open(fileobj=io.BytesIO(layer)) as archive:
            for entry in archive:
                path = Path(entry.name)
                if path.parent == PACKAGE_RECORDS:
                    path = PACKAGE_RECORDS / f"{path.name}-{image.platform['architecture']}"
                elif path != OS_RELEASE:
                    continue
                if content := archive.extractfile(entry):
                    (folder / path).parent.mkdir(parents=True, exist_ok=True)
                    (folder / path).write_bytes(content.read())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("images", type=Path, nargs="*", metavar="IMAGE.tar", help="from deploy/build-image")
    options = parser.parse_args()

    os.environ["SYFT_CHECK_FOR_APP_UPDATE"] = "false"
    with written_whole(options.out) as file, tempfile.TemporaryDirectory() as folder:
        Path(folder, "Cargo.lock").write_text(shipped_lock_file())
        for path in options.images:
            copy_package_records(Image(path), Path(folder))
        subject = ["--source-name=tideline", f"--source-version={version()}"]
        file.write(output_of("syft", "scan", f"dir:{folder}", "--output=spdx-json", *subject).encode())


run(main)
