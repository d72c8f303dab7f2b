import numpy as np
import pytest

from dms_common.labels import Label
from dms_common.verification import score_pairs

SUBJECT_COUNT = 20
LABELS = [
    Label(image="", subject=subject, view=view)
    for subject in range(SUBJECT_COUNT)
    for view in ("frontal", "frontal", "profile")
]


def make_embeddings():
    """Return one-hot embeddings that identify the subject of a frontal view, and are equal for all profile views."""
    return np.eye(SUBJECT_COUNT + 1)[[label.subject if label.view == "frontal" else SUBJECT_COUNT for label in LABELS]]


def test_score_pairs_with_uninformative_profiles_scores_each_view_separately():
    assert score_pairs(LABELS, make_embeddings()) == {
        "frontal_frontal_verified_percent": 100,
        "frontal_profile_verified_percent": 50,
    }


def test_score_pairs_with_undetected_face_counts_its_pairs_as_errors():
    embeddings = make_embeddings()
    embeddings[0] = np.nan
    # In one of the five folds, 25% of the matching pairs and 25% of the non-matching pairs include that face.
    assert score_pairs(LABELS, embeddings)["frontal_frontal_verified_percent"] == pytest.approx(95)
