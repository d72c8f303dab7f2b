"""Everything about a person that stays the same between frames, sampled from a seed."""

import colorsys
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, TypeVar

import numpy as np

from dms_simulation.head.rig import FaceShape
from dms_simulation.meshes import Albedo, Material, resample_path
from dms_simulation.seeds import create_rng, sample_log_uniform

MIN_RESTING_APERTURE_MM, MAX_RESTING_APERTURE_MM = 5.0, 12.0

HairStyle = Literal["bald", "cropped", "short", "curly", "bob", "long"]
BeardStyle = Literal["none", "stubble", "moustache", "goatee", "full"]
Eyewear = Literal["none", "glasses", "sunglasses"]
Headwear = Literal["none", "cap", "beanie"]
Choice = TypeVar("Choice")

# Linear albedo from the lightest skin to the darkest. Melanin absorbs much less in the near infrared.
_SKIN_TONES = resample_path(
    [
        (0.68, 0.47, 0.38, 0.64),
        (0.60, 0.38, 0.27, 0.62),
        (0.48, 0.28, 0.17, 0.59),
        (0.33, 0.17, 0.095, 0.54),
        (0.18, 0.088, 0.05, 0.47),
        (0.075, 0.04, 0.027, 0.38),
    ],
    256,
)
_BLACK, _BROWN = (0.012, 0.01, 0.009, 0.1), (0.05, 0.026, 0.015, 0.2)
_BLOND, _RED, _GRAY = (0.36, 0.24, 0.11, 0.48), (0.2, 0.06, 0.02, 0.4), (0.45, 0.44, 0.42, 0.52)
_DARK_IRIS, _HAZEL_IRIS, _BLUE_IRIS = (0.04, 0.018, 0.009, 0.2), (0.13, 0.09, 0.035, 0.19), (0.12, 0.18, 0.24, 0.15)


@dataclass(frozen=True)
class Skin:
    tone: float
    """0 is the lightest and 1 the darkest."""
    albedo: Albedo
    lip_albedo: Albedo
    gloss: float
    age: float
    """0 to 1: the depth of wrinkles and blotches."""
    freckles: float
    eye_makeup: float
    brow_half_width_mm: float
    brow_density: float


@dataclass(frozen=True)
class Hair:
    style: HairStyle
    albedo: Albedo
    hairline_recession: float
    fringe_end_mm: float | None
    """The y at which a fringe ends: the brows are at -25 and the eyes at 0."""
    beard: BeardStyle


@dataclass(frozen=True)
class Eyes:
    iris_albedo: Albedo
    sclera_brightness: float
    limbus_radius_mm: float
    kappa_deg: tuple[float, float]
    """How far the optical axis is outward of, and above, the visual axis."""
    lash_length_mm: float
    lash_density: float


@dataclass(frozen=True)
class Appearance:
    seed: int
    """Also selects the details that have no field: noise patterns, and the shapes of hair and accessories."""
    shape: FaceShape
    skin: Skin
    hair: Hair
    eyes: Eyes
    eyewear: Eyewear
    headwear: Headwear
    has_mask: bool
    clothing: Material

    def get_attributes(self) -> dict[str, str | float | bool]:
        """Return the traits by which results can be grouped."""
        return {
            "skin_tone": round(self.skin.tone, 2),
            "hair": self.hair.style,
            "fringe": self.hair.fringe_end_mm is not None,
            "beard": self.hair.beard,
            "eyewear": self.eyewear,
            "headwear": self.headwear,
            "mask": self.has_mask,
        }


def sample_choice(rng: np.random.Generator, weights: Mapping[Choice, float]) -> Choice:
    probabilities = np.array(list(weights.values()))
    return list(weights)[rng.choice(len(weights), p=probabilities / probabilities.sum())]


def sample_fabric(rng: np.random.Generator, max_brightness: float = 0.7) -> Material:
    """Most dyes are transparent in the near infrared, so that albedo is sampled independently of the colour."""
    red, green, blue = colorsys.hsv_to_rgb(
        rng.random(), rng.random() ** 2, sample_log_uniform(rng, 0.02, max_brightness)
    )
    return Material((red, green, blue, sample_log_uniform(rng, 0.08, max_brightness)), 0.03, rng.uniform(0.05, 0.4))


def sample_appearance(seed: int) -> Appearance:
    rng = create_rng(seed, "appearance")
    tone, age, has_makeup = rng.random(), rng.random() ** 1.5, rng.random() < 0.25
    eyewear_weights: dict[Eyewear, float] = {"none": 0.62, "glasses": 0.28, "sunglasses": 0.1}
    headwear_weights: dict[Headwear, float] = {"none": 0.82, "cap": 0.12, "beanie": 0.06}
    iris_albedo = sample_choice(
        rng, {_DARK_IRIS: 0.3 + 4 * tone, _HAZEL_IRIS: 1.1 - tone, _BLUE_IRIS: 2 * (1 - tone) ** 3}
    )
    return Appearance(
        seed=seed,
        shape=_sample_shape(rng),
        skin=_sample_skin(rng, tone, age, has_makeup),
        hair=_sample_hair(rng, tone, age, has_makeup),
        eyes=Eyes(
            iris_albedo=_scale_albedo(iris_albedo, sample_log_uniform(rng, 0.55, 1.5)),
            sclera_brightness=rng.uniform(0.65, 1.05) * (1 - 0.62 * tone),
            limbus_radius_mm=rng.uniform(5.6, 6.2),
            kappa_deg=(rng.normal(3.5, 1.3), rng.normal(0, 1)),
            lash_length_mm=rng.uniform(4.5, 8) + 2 * has_makeup,
            lash_density=rng.uniform(0.4, 0.85) + 0.3 * has_makeup,
        ),
        eyewear=sample_choice(rng, eyewear_weights),
        headwear=sample_choice(rng, headwear_weights),
        has_mask=bool(rng.random() < 0.07),
        clothing=sample_fabric(rng),
    )


def _scale_albedo(albedo: Albedo, factors: object) -> Albedo:
    red, green, blue, infrared = np.minimum(np.array(albedo) * np.asarray(factors), 0.9).tolist()
    return red, green, blue, infrared


def _sample_shape(rng: np.random.Generator) -> FaceShape:
    fraction = rng.beta(1.7, 1.5)
    aperture_mm = MIN_RESTING_APERTURE_MM + fraction * (MAX_RESTING_APERTURE_MM - MIN_RESTING_APERTURE_MM)
    left_mm, right_mm = np.clip(
        aperture_mm + rng.normal(0, 0.25, 2), MIN_RESTING_APERTURE_MM, MAX_RESTING_APERTURE_MM
    ).tolist()
    return FaceShape(
        identity_weights=tuple(np.clip(rng.normal(size=100), -2.6, 2.6).tolist()),
        resting_aperture_mm=(left_mm, right_mm),
        eyelid_fold=float(np.clip(rng.normal(1 - 1.3 * fraction, 0.3), 0, 1)),
        lower_eyelid_raise=rng.uniform(0, 0.6) * (1 - fraction),
        eyelid_follow_deg=rng.uniform(35, 75),
        eyelid_shift_mm_per_deg=rng.uniform(0.035, 0.08),
        pupil_depth_fraction=rng.uniform(0.3, 0.43),
    )


def _sample_skin(rng: np.random.Generator, tone: float, age: float, has_makeup: bool) -> Skin:
    albedo = _scale_albedo(_SKIN_TONES[int(tone * len(_SKIN_TONES))], rng.normal(1, (0.03, 0.02, 0.05, 0.04)))
    lip_factors = np.array([0.82, 0.55, 0.62, 0.97]) ** rng.uniform(0.6, 2.6 if has_makeup else 1.3)
    return Skin(
        tone=tone,
        albedo=albedo,
        lip_albedo=_scale_albedo(albedo, lip_factors),
        gloss=rng.uniform(0.3, 1),
        age=age,
        freckles=max(rng.uniform(-2, 1), 0),
        eye_makeup=rng.uniform(0.3, 1) * has_makeup,
        brow_half_width_mm=rng.uniform(2, 4 if has_makeup else 5.5),
        brow_density=rng.uniform(0.5, 1.2),
    )


def _sample_hair(rng: np.random.Generator, tone: float, age: float, has_makeup: bool) -> Hair:
    styles: dict[HairStyle, float] = {
        "bald": 0.08,
        "cropped": 0.17,
        "short": 0.35,
        "curly": 0.1,
        "bob": 0.12,
        "long": 0.18,
    }
    if has_makeup:
        styles |= {"bob": 0.6, "long": 1.0}
    style = sample_choice(rng, styles)
    is_long = style in ("bob", "long")
    beards: dict[BeardStyle, float] = {"none": 0.38, "stubble": 0.27, "moustache": 0.07, "goatee": 0.08, "full": 0.2}
    if has_makeup or is_long:
        beards["none"] = 12
    colors = {_BLACK: 0.2 + 2 * tone, _BROWN: 0.8, _BLOND: (1 - tone) ** 3, _RED: 0.2 * (1 - tone), _GRAY: 2 * age**3}
    has_fringe = (is_long or style == "short") and rng.random() < 0.35
    return Hair(
        style=style,
        albedo=_scale_albedo(sample_choice(rng, colors), sample_log_uniform(rng, 0.6, 1.5)),
        hairline_recession=rng.random() * (0.25 if is_long or has_fringe else 0.35 + 0.65 * age),
        fringe_end_mm=-45 + 58 * rng.random() ** 1.5 if has_fringe else None,
        beard=sample_choice(rng, beards),
    )
