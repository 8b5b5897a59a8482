"""From a sample's parameters to what is solved: its phantom and its experiment."""

import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from shearsim.base import InputError, Model, named
from shearsim.datasets.ranges import PARAMETERS
from shearsim.datasets.recipe import Recipe
from shearsim.datasets.sampling import CENTRE, centre_range, within
from shearsim.datasets.streams import stream
from shearsim.meshes.phantom import Phantom
from shearsim.meshes.shapes import SMALLEST_FEATURE

# A further inclusion tries so many places for one that is this clear of the others.
_TRIES, _GAP_MM = 100, 0.5
# At the corners, these go against the rest, as it is their difference that must stay positive.
_OPPOSED = ("bottom_mm", "lost_ms")

type Share = Callable[[str], float]
"""For a key, how far along its range the value lies."""


class Scene(NamedTuple):
    phantom: Phantom
    experiment: Recipe


class Sample(NamedTuple):
    """All that a sample depends on."""

    recipe: Recipe
    row: dict[str, float]
    seed: int
    index: int  # type: ignore[assignment]

    @property
    def scene(self) -> Scene:
        return scene(*self)


class Finding(NamedTuple):
    """What a check of a sample's arrays shows."""

    fault: str | None = None
    speed_ratio: float | None = None
    """Its measured wave speed over the labelled one, where it can be timed."""


def scene(recipe: Recipe, row: dict[str, float], seed: int, index: int) -> Scene:
    """The parameters give the single numbers. The rest comes from the sample's own stream."""
    random, ranges = stream(seed, "scene", index), recipe.phantom.variants[int(row.get("case", 0))]
    own = {"seed": int(random.integers(2**53))} if _is_random(recipe) else {}
    phantom = _phantom(recipe, ranges, row | own, lambda _: random.random())
    return Scene(phantom, recipe.experiment_of(row))


def corners(recipe: Recipe) -> list[Scene]:
    """The scenes at the ends of every range. Raises `InputError` if one does not fit."""
    found: dict[tuple[Any, ...], Scene] = {}
    further = recipe.parameters != PARAMETERS or not recipe.phantom.used <= set(PARAMETERS)
    for end in range(1 + further):

        def share(name: str, end: int = end) -> int:
            return end ^ (name in _OPPOSED)

        experiment = recipe.experiment_of(_drawn(recipe.vary, share))
        for case, ranges in enumerate(recipe.phantom.variants):
            with named("phantom."):
                for inclusion in ranges.inclusions:
                    with named("inclusions."):
                        list(_places(recipe, inclusion))
                moduli = ranges.inclusion_kpa, ranges.background_kpa
                for place, *kpa in itertools.product(_places(recipe, ranges), *moduli):
                    row = dict(zip(PARAMETERS, (*place, *kpa), strict=True))
                    phantom = _phantom(recipe, ranges, row, share)
                    phantom.check_inside(recipe.domain)
                    found[end, case, *row.values()] = Scene(phantom, experiment)
    return list(found.values())


def _places(recipe: Recipe, ranges: Any) -> Iterator[tuple[float, ...]]:
    """The extremes of an inclusion's x_mm, z_mm and diameter_mm."""
    least_mm = SMALLEST_FEATURE * min(recipe.domain.width_mm, recipe.domain.depth_mm)
    if ranges.diameter_mm[0] < least_mm < ranges.diameter_mm[1]:
        raise InputError(f"diameter_mm: a range must start at {least_mm:g} or more")
    hidden = recipe.domain.axisymmetric and recipe.window.left > 0 and ranges.x_mm is None
    if hidden and ranges.diameter_mm[1]:
        raise InputError(
            "x_mm: an inclusion on the axis is outside the imaged window; "
            "set tracking.offset_mm = 0, or x_mm = 0 to keep it so"
        )
    for diameter in ranges.diameter_mm:
        centres = [centre_range(recipe, ranges, name, diameter) for name in CENTRE]
        if any(low > high + 1e-9 for low, high in centres):
            raise InputError(
                f"diameter_mm: {diameter:g} does not fit in the imaged window "
                f"({recipe.lesion_room}); lower it, or give x_mm and z_mm"
            )
        yield from itertools.product(*centres, [diameter])


def _is_random(recipe: Recipe) -> bool:
    return any(key.endswith(("roughness", "spicules", "variation")) for key in recipe.phantom.used)


def _phantom(recipe: Recipe, ranges: Any, row: dict[str, float], share: Share) -> Phantom:
    fields = _drawn(ranges, share) | {k: v for k, v in row.items() if k in Phantom.model_fields}
    placed = [fields]
    for kind in ranges.inclusions:
        for _ in range(within(kind.count, share("count"))):
            placed.append(_clear_of(placed, recipe, kind, share))
    return Phantom(**fields, inclusions=placed[1:])


def _clear_of(
    others: list[dict[str, Any]], recipe: Recipe, ranges: Any, share: Share
) -> dict[str, Any]:
    """An inclusion in the first place that is free, or else in the last that was tried."""
    new = _drawn(ranges, share)
    ends = {name: centre_range(recipe, ranges, name, new["diameter_mm"]) for name in CENTRE}

    def gap_mm(other: dict[str, Any]) -> float:
        apart = math.hypot(*(new[name] - other[name] for name in CENTRE))
        return apart - (new["diameter_mm"] + other["diameter_mm"]) / 2

    for _ in range(_TRIES):
        new |= {name: within(ends[name], share(name)) for name in CENTRE}
        if all(gap_mm(other) >= _GAP_MM for other in others if other["diameter_mm"]):
            break
    return new


def _drawn(ranges: Model, share: Share) -> dict[str, Any]:
    """A value from each range, at any depth."""
    found: dict[str, Any] = {}
    for name in type(ranges).model_fields:
        value = getattr(ranges, name)
        if value is None or name in ("cases", "inclusions", "count"):
            continue
        if not isinstance(value, tuple) or name == "points_mm":
            found[name] = value
        elif all(isinstance(item, Model) for item in value):
            found[name] = [_drawn(item, share) for item in value]
        # Only a true range takes a number, so that a key at its default leaves the rest alone.
        elif value[0] == value[1]:
            found[name] = value[0]
        else:
            found[name] = type(value[0])(within(value, share(name)))
    return found
