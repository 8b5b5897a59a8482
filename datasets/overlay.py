"""Laying changes over a recipe, so that no key which is given goes without effect."""

from typing import Any

from shearsim.base import InputError, merge

# The keys of `[vary]` that take the place of another.
IN_PLACE_OF = {
    "push_z_mm": ("push", "z_mm"),
    "push_sigma_x_mm": ("push", "sigma_x_mm"),
    "push_sigma_z_mm": ("push", "sigma_z_mm"),
    "lost_ms": ("tracking", "lost_ms"),
}


def table_at(fields: Any, *path: str) -> dict[str, Any]:
    """A nested table. Empty if there is none, or if something else stands there."""
    for name in path:
        fields = fields.get(name) if isinstance(fields, dict) else None
    return fields if isinstance(fields, dict) else {}


def laid_over(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """A drawing turns the random inclusion off, and a fixed value the range that it inherits."""
    phantom, push = table_at(changes, "phantom"), table_at(changes, "push")
    has_field = "file" in table_at(push, "field")
    if "file" in table_at(phantom, "drawing") and "diameter_mm" not in phantom:
        idle = [key for key in phantom if key.startswith("inclusion_")]
        _refuse("phantom", idle, "a drawing's lesions take theirs from regions")
        base = merge(base, {"phantom": {"diameter_mm": 0}})
    if has_field:
        idle = [key for key in push if key in ("force_n_m3", "sigma_x_mm", "sigma_z_mm")]
        _refuse("push", idle, "a field has its own strength and widths; leave it out")
    if "cases" not in phantom and (cases := table_at(base, "phantom").get("cases")):
        idle = [key for key in phantom if all(key in case for case in cases)]
        _refuse("phantom", idle, "every case has its own; give other cases, or cases = []")
    for name, (table, key) in IN_PLACE_OF.items():
        if key in table_at(changes, table) or (has_field and table == "push"):
            base = merge(base, {"vary": {name: None}})
    return merge(base, changes)


def _refuse(table: str, keys: list[str], why: str) -> None:
    if keys:
        raise InputError(f"{table}.{keys[0]}: {why}")
