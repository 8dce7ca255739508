"""Train a shipped model further: python examples/rebuild_bundled_model.py RUN [--large]

GEOCOUNT_DATA names the folder of imagery that docs/model.md describes. The same command carries on after a stop.
Copy RUN/model.safetensors over geocount/model/bundled.safetensors, or large.safetensors, afterwards.
"""

import argparse
import os
from dataclasses import replace
from pathlib import Path

from geocount.model.file import FILE_NAME, load_model
from geocount.pretraining.recipe import BUNDLED, LARGE, pretrain

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("run", type=Path)
parser.add_argument("--large", action="store_true", help="train the large model's head")
parser.add_argument("--init", default="bundled", help="the model to start from")
parser.add_argument("--steps", type=int)
parser.add_argument("--without", choices=BUNDLED.shares, help="leave one source out")
parser.add_argument("--device", default="auto")
arguments = parser.parse_args()

recipe = LARGE if arguments.large else BUNDLED
shares = {name: share for name, share in recipe.shares.items() if name != arguments.without}
recipe = replace(recipe, shares=shares, steps=arguments.steps or recipe.steps)
data = Path(os.environ["GEOCOUNT_DATA"])
pretrain(load_model(arguments.init), recipe, data, arguments.run, arguments.device).save(arguments.run / FILE_NAME)
