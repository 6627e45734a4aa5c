#!/usr/bin/env -S python3 -B
"""Prints the licences and notices of the third-party code in a platform's binary."""

import argparse
import json
import re
import sys
from collections import defaultdict
from pathlib import Path
from typing import Any

from common import TARGETS, Refusal, output_of, run, shipped_crates

NOTICE_FILE = re.compile(r"((un)?licen[cs]e|copying|copyright|notice)(?!.*\.rs$)", re.IGNORECASE)
RULE = "=" * 80

INTRODUCTION = """\
Tideline includes the Rust standard library (MIT OR Apache-2.0, copyright The Rust Project Developers) and the
crates below. Each section names some crates, and then gives a licence or notice that they come with.
"""


def texts_of(crate: dict[str, Any]) -> list[str]:
    """Subfolders count, since some crates carry other projects' code with its own licence."""
    files = sorted(Path(crate["manifest_path"]).parent.rglob("*"))
    found = [file for file in files if NOTICE_FILE.match(file.name) and file.is_file()]
    return [file.read_text("utf-8", "replace").strip() for file in found] or [attribution(crate)]


def attribution(crate: dict[str, Any]) -> str:
    """Stands in for the licence file that a crate was published without."""
    if not crate["license"]:
        raise Refusal(f"the crate {crate['name']} states no licence, so it cannot be shipped; use another")
    authors = ", ".join(crate["authors"]) or f"the authors of {crate['name']}"
    return (
        f"Copyright {authors}. Source: {crate['repository'] or 'crates.io'}\n"
        f"The crate has no licence file. Its licence is {crate['license']}, whose terms are in other sections here."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("platform", choices=TARGETS)
    target = TARGETS[parser.parse_args().platform]

    shipped = shipped_crates(target)
    metadata = output_of("cargo", "metadata", "--locked", "--format-version=1", f"--filter-platform={target}")
    crates_by_text = defaultdict(set)
    for crate in json.loads(metadata)["packages"]:
        if crate["source"] and (crate["name"], crate["version"]) in shipped:
            for text in texts_of(crate):
                crates_by_text[text].add(f"{crate['name']} {crate['version']} ({crate['license']})")

    sections = sorted("\n".join([RULE, *sorted(crates), RULE, "", text, ""]) for text, crates in crates_by_text.items())
    sys.stdout.buffer.write("\n".join([INTRODUCTION, *sections]).encode())


run(main)
