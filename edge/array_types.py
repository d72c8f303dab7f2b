"""Type aliases for numpy arrays."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray["np.floating[Any]"]  # quoted for numpy 1.21, which cannot subscript it
Image = NDArray[Any]  # uint8: grey (h, w) or BGR (h, w, 3)
Indices = NDArray[np.intp]
