"""Facial expressions as mixtures of FaceKit's shapes, and the hand poses that go with them."""

from collections.abc import Mapping

from dms_simulation.scene.figure import HandPose

EXPRESSIONS: dict[str, dict[str, float]] = {
    "yawn": {
        "jawOpen": 1.0,
        "mouthFunnel": 0.15,
        "mouthUpperUp": 0.2,
        "noseSneer": 0.25,
        "browInnerUp": 0.45,
        "eyeSquint": 0.5,
    },
    "smile": {"mouthSmile": 0.8, "cheekSquint": 0.3, "mouthDimple": 0.15, "eyeSquint": 0.15},
    "laugh": {"mouthSmile": 0.9, "jawOpen": 0.42, "mouthUpperUp": 0.35, "cheekSquint": 0.5, "eyeSquint": 0.4},
    "open_vowel": {"jawOpen": 0.36, "mouthLowerDown": 0.25, "mouthUpperUp": 0.1},
    "rounded_vowel": {"jawOpen": 0.18, "mouthFunnel": 0.5, "mouthPucker": 0.45},
    "spread_vowel": {
        "jawOpen": 0.1,
        "mouthStretch": 0.35,
        "mouthSmile": 0.2,
        "mouthLowerDown": 0.35,
        "mouthUpperUp": 0.2,
    },
    "pressed_lips": {"mouthPress": 0.6, "mouthRollLower": 0.3, "mouthRollUpper": 0.2},
    "frown": {"browDown": 0.8, "mouthFrown": 0.5, "eyeSquint": 0.25},
    "squint": {"eyeSquint": 0.8, "cheekSquint": 0.5, "browDown": 0.5, "noseSneer": 0.25},
    "raised_brows": {"browInnerUp": 0.7, "browOuterUp": 0.7, "eyeWide": 0.45},
    "slack_jaw": {"jawOpen": 0.16},
}

HAND_POSES = {
    "cover_mouth": HandPose("right", (-26, 98, -66), roll_deg=76, curl_rad=0.22),
    "rub_eye": HandPose("right", (-42, 62, -68), roll_deg=12, curl_rad=0.55),
    "shade_eyes": HandPose("right", (-35, 8, -72), roll_deg=80, curl_rad=0.2, spread=0.4),
    "phone_call": HandPose("right", (-108, 95, 10), roll_deg=-22, yaw_deg=78, curl_rad=0.45, held_object="phone"),
    "phone_in_front": HandPose("right", (-25, 150, -150), roll_deg=18, curl_rad=0.35, held_object="phone"),
    "drink_cup": HandPose("right", (-52, 135, -112), roll_deg=90, yaw_deg=75, curl_rad=0.6, held_object="cup"),
    "drink_bottle": HandPose("right", (-48, 185, -95), roll_deg=90, yaw_deg=75, curl_rad=0.7, held_object="bottle"),
}


def mix_expressions(intensities: Mapping[str, float]) -> dict[str, float]:
    """Return the FaceKit weights of a sum of `EXPRESSIONS`."""
    weights: dict[str, float] = {}
    for expression_name, intensity in intensities.items():
        for shape_name, weight in EXPRESSIONS[expression_name].items():
            weights[shape_name] = min(weights.get(shape_name, 0) + intensity * weight, 1.15)
    return weights
