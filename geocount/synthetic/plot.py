"""What to plant, and on which ground."""

from dataclasses import dataclass

from geocount.synthetic.chance import Rng, log_uniform, pick

CROWNS = ("palm", "round", "lobed", "conifer", "bare", "sapling", "date", "split")
PALMS = ("palm", "date")
LAYOUTS = ("square", "triangular", "hedgerow", "terraced", "irregular")
GROUNDS = ("soil", "grass", "mulch", "weeds")


@dataclass(frozen=True)
class Plot:
    """
    Attributes
    ----------
    spacing_px
        From one tree to the next along a row.
    crown_share
        The usual crown's diameter, in spacings. Crowns touch at 1.
    row_gap
        From one row to the next, in spacings. None leaves it to the layout.
    jitter
        The planting error, in spacings.
    gaps
        The share of trees that are missing; 1 gives a field with none.
    age_spread
        How much the logarithm of the crown's size varies.
    replants
        The share of trees that are saplings.
    replant_share
        The least and the greatest size of those saplings, as shares of a grown crown.
    clutter
        About how many roads, roofs, ponds, rock piles and stacks of bales there are to every 100 trees.
    fallow
        Whether the planting ends inside the picture, with a few stray trees beyond.
    harshness
        From 0, a clear day and a good camera, to 1: any sun, haze, blur, colour cast and compression.
    low_sun
        Whether shadows are long and black or blue. A tree that they hide is not counted.
    collar
        Whether a ragged black or white border takes one side.
    """

    crown: str = "palm"
    layout: str = "triangular"
    ground: str = "soil"
    spacing_px: float = 33
    crown_share: float = 0.8
    row_gap: float | None = None
    jitter: float = 0.045
    gaps: float = 0.05
    age_spread: float = 0.1
    replants: float = 0
    replant_share: tuple[float, float] = (0.3, 0.6)
    clutter: float = 0
    fallow: bool = False
    harshness: float = 0
    low_sun: bool = False
    collar: bool = False

    def __post_init__(self) -> None:
        for value, choices in ((self.crown, CROWNS), (self.layout, LAYOUTS), (self.ground, GROUNDS)):
            if value not in choices:
                raise ValueError(f"'{value}' is not one of {', '.join(choices)}")


def random_plot(rng: Rng, size_px: float) -> Plot:
    """Any plantation that a user might bring, or a field with no trees.

    `size_px` is the geometric mean of the spacing and the crown's diameter.
    """
    crown = pick(
        rng, {"palm": 9, "date": 8, "round": 32, "lobed": 22, "split": 9, "conifer": 9, "bare": 2, "sapling": 9}
    )
    wild = {"conifer": 8, "bare": 3, "sapling": 0}.get(crown, 0.5)
    hedges = 1.6 if crown in ("round", "lobed") else 0 if crown in PALMS else 0.4
    layout = pick(rng, {"square": 1.5, "triangular": 1, "hedgerow": hedges, "terraced": 0.5, "irregular": wild})
    low, high = {
        "palm": (0.35, 1.4),
        "date": (0.5, 1.35),
        "split": (0.4, 0.85),
        "sapling": (0.18, 0.6),
        "bare": (0.55, 1.1),
    }.get(crown, (0.35, 1.15))
    if layout == "hedgerow" and crown != "sapling":
        low, high = 0.6, 1.4
    if layout == "irregular":
        low, high = (low + high) / 2, high * (1 if crown == "sapling" else 1.15)
    if crown in ("round", "lobed") and layout == "square" and rng.random() < 0.4:
        low, high = 0.85, 1.2  # grown until the crowns touch
    mixed = layout == "irregular" or rng.random() < 0.25
    crown_share = rng.uniform(low, high)
    spacing_px = size_px / crown_share**0.5
    return Plot(
        crown,
        layout,
        pick(rng, {"soil": 4, "grass": 3, "mulch": 0.8 * (layout != "irregular"), "weeds": 3}),
        spacing_px,
        crown_share=max(crown_share, 6 / spacing_px),
        jitter=log_uniform(rng, 0.02, 0.12),
        gaps=1 if rng.random() < 0.06 else log_uniform(rng, 0.01, 0.25) + rng.uniform(0, 0.4) * (layout == "irregular"),
        age_spread=rng.uniform(0.15, 0.35) if mixed else rng.uniform(0.04, 0.16),
        replants=rng.uniform(0.03, 0.35) if rng.random() < 0.5 else 0,
        replant_share=(0.22, 0.65),
        clutter=float(rng.choice([0, 0, 0, 0.5, 2])),
        fallow=rng.random() < 0.3,
        harshness=rng.uniform(0.4, 1),
    )


def random_woodland(rng: Rng, size_px: float) -> Plot:
    """Trees of all ages in no order, with glades, under a low sun."""
    crown, crown_share = pick(rng, {"conifer": 7, "lobed": 2, "round": 1, "bare": 1}), rng.uniform(0.7, 1.2)
    return Plot(
        crown,
        "irregular",
        pick(rng, {"soil": 1, "grass": 2, "weeds": 2}),
        size_px / crown_share**0.5,
        crown_share,
        gaps=rng.uniform(0.05, 0.6),
        age_spread=rng.uniform(0.2, 0.4),
        clutter=float(rng.choice([0, 1])),
        harshness=1,
        low_sun=True,
    )
