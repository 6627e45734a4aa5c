#!/usr/bin/env -S python3 -B
"""Merges the archives that deploy/build-image made into one OCI archive, with one image for both architectures.

Each gains a layer with /THIRD-PARTY-NOTICES, which a published image must have and which needs the crates' sources.
"""

import argparse
import io
import json
import tarfile
from pathlib import Path

from common import RELEASE, Refusal, add_file, compressing, output_of, run, version, written_whole
from oci import FIX, TAG, Image, Json, blob_path, digest_of

ARCHITECTURES = ["amd64", "arm64"]
MEDIA_TYPE = "application/vnd.oci.image."


def encode(value: Json) -> bytes:
    return json.dumps(value, sort_keys=True).encode()


def document(kind: str, **fields: object) -> bytes:
    return encode({**fields, "schemaVersion": 2, "mediaType": MEDIA_TYPE + kind})


class Layout:
    """The blobs of the archive that is being made."""

    def __init__(self) -> None:
        self.blobs: dict[str, bytes] = {}

    def add(self, kind: str, content: bytes) -> Json:
        digest = digest_of(content)
        self.blobs[digest] = content
        return {"mediaType": MEDIA_TYPE + kind, "digest": digest, "size": len(content)}

    def add_with_notices(self, image: Image) -> Json:
        notices = output_of(RELEASE / "notices.py", f"linux-{image.platform['architecture']}")
        layer, compressed = io.BytesIO(), io.BytesIO()
        with tarfile.open(fileobj=layer, mode="w") as archive:
            add_file(archive, "THIRD-PARTY-NOTICES", notices.encode())
        with compressing(compressed) as file:
            file.write(layer.getvalue())

        image.config["rootfs"]["diff_ids"].append(digest_of(layer.getvalue()))
        image.config["history"].append({"created_by": "deploy/release/merge-images.py"})
        manifest = document(
            "manifest.v1+json",
            annotations=image.manifest.get("annotations", {}),
            config=self.add("config.v1+json", encode(image.config)),
            layers=[self.add("layer.v1.tar+gzip", each) for each in [*image.layers, compressed.getvalue()]],
        )
        return {**self.add("manifest.v1+json", manifest), "platform": image.platform}


def read_image(path: Path, architecture: str, tag: str) -> Image:
    image = Image(path)
    if image.platform != {"architecture": architecture, "os": "linux"}:
        actual = "{os}/{architecture}".format_map(image.platform)
        raise Refusal(f"{image.name} is for {actual!r}, not for linux/{architecture}; {FIX} on such a machine")
    if image.tag != tag:
        raise Refusal(f"{image.name} is version {image.tag!r}, and this release is {tag}; {FIX} from this checkout")
    return image


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for architecture in ARCHITECTURES:
        parser.add_argument(f"--{architecture}", type=Path, required=True, metavar="IMAGE.tar")
    parser.add_argument("out", type=Path)
    options = parser.parse_args()
    tag = version()
    images = [read_image(getattr(options, architecture), architecture, tag) for architecture in ARCHITECTURES]

    layout = Layout()
    shared = dict(set.intersection(*(set(image.manifest.get("annotations", {}).items()) for image in images)))
    index = document("index.v1+json", manifests=list(map(layout.add_with_notices, images)), annotations=shared)
    tagged = {**layout.add("index.v1+json", index), "annotations": {TAG: tag}}

    with written_whole(options.out) as file, tarfile.open(fileobj=file, mode="w") as archive:
        add_file(archive, "oci-layout", encode({"imageLayoutVersion": "1.0.0"}))
        add_file(archive, "index.json", document("index.v1+json", manifests=[tagged]))
        for digest, content in sorted(layout.blobs.items()):
            add_file(archive, blob_path(digest), content)


run(main)
