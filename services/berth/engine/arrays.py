"""Columns: arrays with one item for each node, in the order of `Nodes.names`."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

Mask = NDArray[np.bool_]
Scores = NDArray[np.uint8]  # 0 to 100
Floats = NDArray[np.float64]  # whole numbers are exact below 2**53
Ids = NDArray[np.int32]

MAX_SCORE = 100
