"""Array aliases.

Points are (n, 2) arrays of (x, y). In pixel space x runs right, y runs down, and whole numbers fall on
pixel corners, as in GDAL. Images are (height, width, bands).
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Mask = NDArray[np.bool_]

# What the network sees where there is no imagery. It scales to zero, like a convolution's padding.
FILL = 114
