"""Reads the OCI archives that deploy/build-image makes."""

import hashlib
import json
import tarfile
from pathlib import Path
from typing import Any

from common import Refusal

TAG = "org.opencontainers.image.ref.name"
FIX = "make it with deploy/build-image"

Json = dict[str, Any]


def digest_of(content: bytes) -> str:
    return f"sha256:{hashlib.sha256(content).hexdigest()}"


def blob_path(digest: str) -> str:
    return f"blobs/{digest.replace(':', '/')}"


class Image:
    """The one image in an archive. Each of its blobs is checked against its digest."""

    def __init__(self, path: Path) -> None:
        self.name = repr(str(path))
        if not path.is_file():
            raise Refusal(f"{self.name} is not a file; {FIX}")
        try:
            with tarfile.open(path) as archive:
                opened = {entry.name.removeprefix("./"): archive.extractfile(entry) for entry in archive}
                self._files = {name: file.read() for name, file in opened.items() if file}
            [descriptor] = json.loads(self._files["index.json"])["manifests"]
            self.tag: str = descriptor["annotations"][TAG]
            self.manifest: Json = json.loads(self._blob(descriptor))
            self.config: Json = json.loads(self._blob(self.manifest["config"]))
            self.layers = [self._blob(layer) for layer in self.manifest["layers"]]
            self.platform = {key: self.config[key] for key in ["architecture", "os"]}
        except (tarfile.TarError, EOFError, LookupError, TypeError, ValueError, AttributeError) as error:
            raise Refusal(f"{self.name} is not an OCI archive of one tagged image ({error!r}); {FIX}") from None

    def _blob(self, descriptor: Json) -> bytes:
        content = self._files[blob_path(descriptor["digest"])]
        if digest_of(content) != descriptor["digest"]:
            raise ValueError(f"the blob {descriptor['digest']} is damaged")
        return content
