"""Writes networks into a model bundle, which remains valid even if the write is interrupted."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import yaml

from edge.bundle.manifest import (
    FORMAT_VERSION,
    MANIFEST_FILE,
    ROLES,
    Manifest,
    NetworkEntry,
    Variant,
    compute_checksum,
    list_manifest_models,
    read_manifest,
)
from edge.fileio.atomic import save_bytes, wrap_write_errors

UNSTATED_LICENCE = "not stated"

_GENERATED_FILE_PATTERN = re.compile(r"[a-z0-9_-]+-[0-9a-f]{8}\.onnx")


@dataclass
class NewNetwork:
    role: str
    description: dict[str, Any]  # the manifest entry, without `files`
    graphs: dict[Variant, bytes]

    def get_file_name(self, variant: Variant) -> str:
        # The name includes the checksum, so that a new graph never overwrites a file of the existing bundle.
        return f"{self.role}-{variant}-{compute_checksum(self.graphs[variant])[:8]}.onnx"

    def build_manifest_section(self) -> dict[str, Any]:
        files = {
            variant: {"path": self.get_file_name(variant), "sha256": compute_checksum(graph)}
            for variant, graph in self.graphs.items()
        }
        return {**self.description, "files": files}

    @property
    def entry(self) -> NetworkEntry:
        manifest = {"format_version": FORMAT_VERSION, "licence": "", self.role: self.build_manifest_section()}
        return getattr(msgspec.convert(manifest, Manifest), self.role)


def read_manifest_or_empty(directory: Path) -> Manifest:
    """Return the manifest in `directory`, or one without networks if there is none."""
    if (directory / MANIFEST_FILE).exists():
        return read_manifest(directory)
    return Manifest(format_version=FORMAT_VERSION, licence=UNSTATED_LICENCE)


def save_bundle(
    directory: Path, networks: Sequence[NewNetwork], licence: str | None, mean_face_mm: Any = None
) -> list[str]:
    """Write `networks` to the bundle in `directory`, replacing existing networks that have the same roles.

    Return the roles of the existing networks that were kept.
    """
    previous = read_manifest_or_empty(directory)
    new_sections = {network.role: network.build_manifest_section() for network in networks}
    kept_roles = [model.role for model in list_manifest_models(previous, directory) if model.role not in new_sections]
    content = msgspec.to_builtins(previous) | {"format_version": FORMAT_VERSION} | new_sections
    # Each network records its own licence, so that replacing the network also replaces the licence.
    licences = []
    for role in filter(content.get, ROLES):
        provenance = content[role]["provenance"] = dict(content[role]["provenance"])
        if role in kept_roles:
            provenance.setdefault("licence", previous.licence)
        else:
            provenance["licence"] = licence or provenance.get("licence", UNSTATED_LICENCE)
        licences.append(str(provenance["licence"]))
    content["licence"] = "; ".join(dict.fromkeys(licences))
    manifest = msgspec.convert(content | {"mean_face_mm": mean_face_mm or previous.mean_face_mm}, Manifest)
    text = yaml.safe_dump(msgspec.to_builtins(manifest), sort_keys=False, default_flow_style=None, allow_unicode=True)

    with wrap_write_errors(directory):
        directory.mkdir(parents=True, exist_ok=True)
    graphs = {
        network.get_file_name(variant): graph for network in networks for variant, graph in network.graphs.items()
    }
    try:
        for name, graph in graphs.items():
            save_bytes(directory / name, graph)
        save_bytes(directory / MANIFEST_FILE, text.encode())
    finally:
        # Delete the generated files that the manifest now on disk, old or new, does not list.
        # A file that the user named is never deleted.
        generated_names = set(filter(_GENERATED_FILE_PATTERN.fullmatch, _get_file_names(previous))) | set(graphs)
        for name in generated_names - _get_file_names(read_manifest_or_empty(directory)):
            (directory / name).unlink(missing_ok=True)
    return kept_roles


def _get_file_names(manifest: Manifest) -> set[str]:
    return {file.path for model in list_manifest_models(manifest, Path()) for file in model.variants.values()}
