"""Columns: arrays with one item for each node, in the order of `Nodes.names`."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

Mask = NDArray[np.bool_]
Scores = NDArray[np.uint8]  # 0 to 100
Floats = NDArray[np.float64]  # whole numbers are exact below 2**53
Ids = NDArray[np.int32]

# What a pod asks of one resource: the resource's line in the usage matrices, the amount, and its weight in a score.
Asks = tuple[tuple[int, int, int], ...]

MAX_SCORE = 100
