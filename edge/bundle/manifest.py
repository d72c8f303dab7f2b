"""Loads a model bundle: a directory of ONNX files, and the manifest that describes them."""

import hashlib
import logging
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Generic, Literal, TypeVar, get_args

import msgspec
import numpy as np

from edge.array_types import Floats
from edge.errors import DmsError
from edge.fileio.readers import read_bytes, read_yaml, validate_content

log = logging.getLogger(__name__)

DEFAULT_BUNDLE_DIRECTORY = Path(__file__).parent.with_name("models")
MANIFEST_FILE = "manifest.yaml"
FORMAT_VERSION = 2  # version 2 only adds keys to version 1
MAX_MODEL_BYTES = 512 << 20

ROLES = ("detector", "face", "eyes", "identity", "landmarks", "pose")
Variant = Literal["fp32", "fp16", "int8", "int8_tensorrt"]

SideLength = Annotated[int, msgspec.Meta(ge=8, le=4096)]
CropRatio = Annotated[float, msgspec.Meta(ge=0.05, le=5)]
Millimeters = Annotated[float, msgspec.Meta(ge=-500, le=500)]


class _ManifestSection(msgspec.Struct, kw_only=True, forbid_unknown_fields=True, omit_defaults=True):
    """The base of every manifest section. The field names of its subclasses are the file format."""


class ModelFile(_ManifestSection):
    path: Annotated[str, msgspec.Meta(pattern=r"^[^\x00]+$")]
    sha256: str


class ModelFiles(_ManifestSection):
    fp32: ModelFile
    fp16: ModelFile | None = None
    int8: ModelFile | None = None
    int8_tensorrt: ModelFile | None = None


class InputSpec(_ManifestSection):
    name: str
    pixels: Literal["grey_uint8", "bgr_uint8"]
    height_px: SideLength
    width_px: SideLength

    @property
    def is_color(self) -> bool:
        return self.pixels == "bgr_uint8"


class NetworkEntry(_ManifestSection, kw_only=True):
    files: ModelFiles
    input: InputSpec
    outputs: dict[str, str]  # maps a tensor name to its output type, such as "face_logit"
    provenance: dict[str, Any]

    def __post_init__(self) -> None:
        if self.input.is_color and not isinstance(self, ExternalEntry):
            raise ValueError("only `landmarks` and `pose` can take bgr_uint8")


class DetectorEntry(NetworkEntry):
    stride_px: Annotated[int, msgspec.Meta(ge=1)]


class FaceEntry(NetworkEntry):
    crop_margin: CropRatio


class EyesEntry(NetworkEntry):
    crop_side_in_face: CropRatio


class IdentityEntry(NetworkEntry):
    crop_margin: CropRatio


class ExternalEntry(NetworkEntry):
    crop_margin: CropRatio


class Manifest(_ManifestSection, kw_only=True):
    format_version: int
    licence: str
    detector: DetectorEntry | None = None
    face: FaceEntry | None = None
    eyes: EyesEntry | None = None
    identity: IdentityEntry | None = None
    landmarks: ExternalEntry | None = None
    pose: ExternalEntry | None = None
    mean_face_mm: (
        Annotated[list[tuple[Millimeters, Millimeters, Millimeters]], msgspec.Meta(min_length=68, max_length=68)] | None
    ) = None


EntryT = TypeVar("EntryT", bound=NetworkEntry, covariant=True)


@dataclass(frozen=True)
class Model(Generic[EntryT]):
    """One network of a bundle."""

    role: str
    entry: EntryT
    directory: Path

    @property
    def variants(self) -> dict[Variant, ModelFile]:
        return {variant: file for variant in get_args(Variant) if (file := getattr(self.entry.files, variant))}

    def get_path(self, variant: Variant = "fp32") -> Path:
        return self.directory / self.variants[variant].path

    def read_graph(self, variant: Variant = "fp32") -> bytes:
        """Read the ONNX file of `variant`, and verify its checksum."""
        graph = read_bytes(self.get_path(variant), MAX_MODEL_BYTES)
        if compute_checksum(graph) != self.variants[variant].sha256.lower():
            raise DmsError(
                f"{self.get_path(variant)} is empty, corrupt or modified: it does not match its checksum in "
                f"{MANIFEST_FILE}. Copy the bundle again."
            )
        return graph


@dataclass(frozen=True)
class Bundle:
    directory: Path
    detector: Model[DetectorEntry]
    face: Model[FaceEntry]
    eyes: Model[EyesEntry]
    identity: Model[IdentityEntry] | None
    landmarks: Model[ExternalEntry] | None
    pose: Model[ExternalEntry] | None
    mean_face_mm: Floats

    @property
    def models(self) -> list[Model[NetworkEntry]]:
        return [model for role in ROLES if (model := getattr(self, role))]


def compute_checksum(graph: bytes) -> str:
    return hashlib.sha256(graph).hexdigest()


def load_bundle(path: Path | None = None, quiet: bool = False, identity: bool = False) -> Bundle:
    """Load the bundle at `path`, which is its directory or its manifest. None selects the bundled models.

    The bundled models replace any missing section, which is logged unless `quiet` is true. The identity network is
    included only if `identity` is true.
    """
    directory = resolve_bundle_directory(path)
    read_cached_manifest = cache(read_manifest)
    manifest = read_cached_manifest(directory)

    def get_section(name: str) -> tuple[Any, Path]:
        """Return the section `name`, and the directory of the bundle that provides it."""
        if getattr(manifest, name) is not None:
            return getattr(manifest, name), directory
        if not quiet:
            log.info("%s has no %s, so the bundled one is used (for research only)", directory, name)
        return getattr(read_cached_manifest(DEFAULT_BUNDLE_DIRECTORY), name), DEFAULT_BUNDLE_DIRECTORY

    return Bundle(
        directory,
        detector=Model("detector", *get_section("detector")),
        face=Model("face", *get_section("face")),
        eyes=Model("eyes", *get_section("eyes")),
        identity=Model("identity", *get_section("identity")) if identity else None,
        landmarks=Model("landmarks", manifest.landmarks, directory) if manifest.landmarks else None,
        pose=Model("pose", manifest.pose, directory) if manifest.pose else None,
        mean_face_mm=np.array(get_section("mean_face_mm")[0]),
    )


def resolve_bundle_directory(path: Path | None) -> Path:
    if path is None:
        return DEFAULT_BUNDLE_DIRECTORY
    return path.parent if path.name == MANIFEST_FILE else path


def list_manifest_models(manifest: Manifest, directory: Path) -> list[Model[NetworkEntry]]:
    """Return the networks that `manifest` lists, without defaults from the bundled models."""
    return [Model(role, entry, directory) for role in ROLES if (entry := getattr(manifest, role))]


def read_manifest(directory: Path) -> Manifest:
    path = directory / MANIFEST_FILE
    if not path.is_file():
        raise DmsError(
            f"{directory} is not a model bundle. Specify a directory that contains {MANIFEST_FILE} and its ONNX files."
        )
    content = read_yaml(path)
    # Checked first, because a later format would otherwise be reported as an unknown key.
    version = content.get("format_version", 1) if isinstance(content, dict) else 1
    if str(version) not in map(str, range(1, FORMAT_VERSION + 1)):
        raise DmsError(
            f"{path}: unsupported format_version {version!r}; expected 1 to {FORMAT_VERSION}. Upgrade edge-dms."
        )
    return validate_content(content, Manifest, path, "Restore the file, or correct it as docs/models.md describes.")
