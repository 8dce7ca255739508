"""How far the detector's count can be trusted."""

from geocount.surveying.tree_layer import TreeLayer

_POOR_FIT = "the model that found the trees fitted the imagery poorly"
_MOST_NAMED = 5


def overall_verdict(layer: TreeLayer) -> tuple[bool | None, str | None]:
    """Whether the count is reliable, or None if nothing judged it; and why not, in whole sentences."""
    reasons = []
    if failed := layer.record.get("failed"):
        names = ", ".join(failed[:_MOST_NAMED]) + (" and others" if len(failed) > _MOST_NAMED else "")
        reasons.append(f"This count is partial: it leaves out {len(failed)} raster(s) that failed ({names}).")
    if layer.record.get("reliable") is False:
        reasons.append(f"This count is unreliable: {_clause(layer.record.get('reason'))}.")
    return (False, " ".join(reasons)) if reasons else (layer.record.get("reliable"), None)


def _clause(reason: str | None) -> str:
    return reason[0].lower() + reason[1:].rstrip(".") if reason else _POOR_FIT
