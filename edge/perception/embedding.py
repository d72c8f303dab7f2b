"""Face embeddings: unit vectors that are similar for images of one person. They are biometric data."""

import numpy as np

from edge.array_types import Floats, Image
from edge.bundle.manifest import IdentityEntry, Model
from edge.bundle.sessions import SessionOpener
from edge.geometry.crop import Crop
from edge.perception.network import Network

EMBEDDING_OUTPUT = "identity_embedding"
EMBEDDING_LENGTH = 96


class Embedder:
    def __init__(self, model: Model[IdentityEntry], open_session: SessionOpener) -> None:
        self._size_px = model.entry.input.width_px
        self._margin = model.entry.crop_margin
        self._network = Network(model, open_session, 1, {EMBEDDING_OUTPUT: (1, EMBEDDING_LENGTH)})

    def compute_embedding(self, image: Image, box: Crop) -> Floats:
        """Return a unit vector for the face in `box`. It is invariant to mirroring the image."""
        pixels = box.make_subcrop(0, 0, self._margin).extract_pixels(image, self._size_px)
        values = np.sum([self._network.run(view)[0][0] for view in (pixels, pixels[:, ::-1])], axis=0, dtype=float)
        return values / (np.linalg.norm(values) or np.nan)
