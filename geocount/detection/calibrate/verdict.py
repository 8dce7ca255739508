"""Whether a count can be trusted, from signs that need no labels. docs/figures.md shows how often that is right."""

from collections.abc import Sequence
from dataclasses import dataclass

# With fewer trees than this in both opinions together, the signs are chance.
_FEWEST_TREES = 20
# Scores this near the threshold could as well have fallen on its other side.
BORDERLINE = 0.15
# A count is doubtful past any of these shares of its trees: those that the second opinion disputes, the borderline
# ones, and those that a loose picture's frame cuts.
_MOST_DISPUTED, _MOST_BORDERLINE, _MOST_CUT = 0.1, 0.14, 0.33


@dataclass(frozen=True)
class Evidence:
    """`ours`, `theirs` and `paired` are from the ground that the second opinion saw; the rest is of the whole."""

    count: int = 0
    borderline: int = 0
    cut: int = 0
    ours: float = 0
    theirs: float = 0
    paired: float = 0

    @classmethod
    def pooled(cls, parts: Sequence[Evidence]) -> Evidence:
        return cls(**{name: sum(vars(part)[name] for part in parts) for name in vars(cls())})

    @property
    def fit(self) -> float | None:
        """The F1 between the count and the second opinion, if there are enough trees to tell."""
        both = self.ours + self.theirs
        return round(self.paired / both, 3) if both >= _FEWEST_TREES else None

    @property
    def weight(self) -> float:
        """How many trees are at stake, the missed ones too."""
        return max(self.count, self.theirs)

    @property
    def treeless(self) -> bool:
        return not self.count and self.fit is None

    @property
    def reliable(self) -> bool | None:
        if self.treeless:
            return True
        return None if self.fit is None else self.doubt is None

    @property
    def doubt(self) -> str | None:
        """Why the count is unreliable, as a clause."""
        if self.fit is None:
            return None
        if 1 - self.fit > _MOST_DISPUTED:
            if self.theirs > (1 + _MOST_DISPUTED) * self.ours:
                return "a second look finds more trees, so some may be missed"
            if self.ours > (1 + _MOST_DISPUTED) * self.theirs:
                return "a second look finds fewer trees, so bushes or parts of crowns may be counted"
            return "a second look puts the trees in other places, as where crowns have merged"
        if self.borderline > _MOST_BORDERLINE * self.count:
            return "many points are faint, and may or may not be trees"
        if self.cut > _MOST_CUT * self.count:
            return "the picture is so small that its frame cuts many of the crowns"
        return None
