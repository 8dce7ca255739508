"""From labelled scenes to a model: sampling, splits, the loop and its report."""
