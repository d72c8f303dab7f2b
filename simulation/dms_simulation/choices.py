"""The kinds of light and the mounts, which the command line lists without importing the extra's libraries."""

from typing import Literal, get_args

LightingKind = Literal["day", "sun", "night", "infrared"]
LIGHTING_KINDS: tuple[LightingKind, ...] = get_args(LightingKind)

MountName = Literal["column", "dashboard", "mirror", "a-pillar"]
MOUNT_NAMES: tuple[MountName, ...] = get_args(MountName)
