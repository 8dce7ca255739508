"""Train the bundled model: python examples/rebuild_bundled_model.py RUN

GEOCOUNT_DATA names the folder of imagery that docs/model.md describes. The same command carries on after a stop.
Copy RUN/model.safetensors to geocount/model/bundled.safetensors afterwards.
"""

import argparse
import os
from pathlib import Path

from geocount.pretraining.recipe import SHARES, STEPS, pretrain

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("run", type=Path)
parser.add_argument("--steps", type=int, default=STEPS)
parser.add_argument("--without", choices=SHARES, help="leave one source out")
parser.add_argument("--device", default="auto")
arguments = parser.parse_args()

shares = {name: share for name, share in SHARES.items() if name != arguments.without}
pretrain(Path(os.environ["GEOCOUNT_DATA"]), arguments.run, shares, arguments.steps, arguments.device)
