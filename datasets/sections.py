"""The tables that make a recipe another kind of dataset than shear waves."""

from typing import TYPE_CHECKING, Annotated, ClassVar, Self

import numpy as np
from pydantic import Field, model_validator

from shearsim.base import InputError, Model, NotNegative, Number, Positive
from shearsim.datasets.noise import Noise
from shearsim.datasets.ranges import PARAMETERS, Range, Vary
from shearsim.meshes.domain import DISTANT_MM, Box, Domain
from shearsim.meshes.tissue import MAX_DB_CM_MHZ, Attenuation
from shearsim.simulate.push import Push

if TYPE_CHECKING:
    from shearsim.datasets.recipe import Recipe

Percent = Annotated[Number, Field(ge=0, le=100)]
Several = Annotated[tuple[Positive, ...], Field(min_length=2, max_length=16)]
_VISCOUS = "background_pa_s", "background_maxwell"


def no_walls(domain: Domain) -> dict[str, bool]:
    distant = domain.margin_mm >= DISTANT_MM and set(domain.walls) <= {"absorbing", "axis"}
    return {f"absorbing walls at domain.margin_mm = {DISTANT_MM}": distant}


class Section(Model):
    DRAWN: ClassVar[tuple[str, ...]] = ()
    """Its ranges, of which each sample draws a value."""
    PARAMETERS: ClassVar[tuple[str, ...]] = ()
    """Those, and the parameters that follow from them."""

    def check(self, recipe: "Recipe") -> None:
        """Raise `InputError` unless the rest of the recipe suits it."""
        raise NotImplementedError

    def check_row(self, recipe: "Recipe", row: dict[str, float]) -> None:
        """Of a table of phantoms."""
        self.replace(**{name: row[name] for name in self.DRAWN}).check(recipe)

    def following(self, recipe: "Recipe", columns: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        return {}

    def records(self, recipe: "Recipe") -> list[tuple[Box, int]]:
        """The window and the frames of each record of echoes that a sample takes."""
        return [(recipe.window, recipe.tracking.frames + 1)]

    def _require(self, recipe: "Recipe", wanted: dict[str, bool]) -> None:
        wanted |= {
            "no tracking.lost_ms, but delay_ms": not recipe.lost_range_ms[1],
            'tracking.components = "axial"': recipe.tracking.components == "axial",
            "no noise.snr_db, but scanner.snr_db": recipe.noise == Noise(),
        }
        for what in (what for what, holds in wanted.items() if not holds):
            raise InputError(f"[{type(self).__name__.lower()}] takes {what}")


class _Uniform(Section):
    def check_row(self, recipe: "Recipe", row: dict[str, float]) -> None:
        if row["diameter_mm"]:
            raise InputError("diameter_mm: this recipe's tissue is uniform, so it must be 0")
        super().check_row(recipe, row)

    def _require_uniform(
        self, recipe: "Recipe", wanted: dict[str, bool], keys: tuple[str, ...]
    ) -> None:
        """Besides what is `wanted`: one push, in uniform tissue that has at most these keys."""
        phantom = recipe.phantom
        wanted |= {
            "phantom.diameter_mm = 0": not any(one.diameter_mm[1] for one in phantom.variants),
            "push.count = 1": recipe.push.count == 1,
            "no [labels]": recipe.labels == type(recipe.labels)(),
        }
        allowed = {*PARAMETERS, "background_db_cm_mhz", "background_echo_db", *keys}
        wanted |= {f"no phantom.{key}": False for key in sorted(phantom.used - allowed)}
        self._require(recipe, wanted)


class Echoes(_Uniform):
    """Makes a dataset of raw echoes from vibrating, uniform tissue, labelled with its speed."""

    DRAWN = ("amplitude_um",)
    PARAMETERS = ("amplitude_um", "speed_m_s")

    amplitude_um: Range[Annotated[Positive, Field(le=100)]] = (5.0, 20.0)
    """The greatest displacement in the window. It is drawn, so that it tells nothing of speed."""

    def check(self, recipe: "Recipe") -> None:
        wanted = {
            "a push.vibration_hz under half the frame rate": (
                0 < (recipe.push.vibration_hz or 0) < 500 * recipe.tracking.frame_rate_khz
            ),
            "a push.duration_ms that outlasts the record": (
                recipe.push.duration_ms >= recipe.tracking.record_ms
            ),
            'tracking.quantity = "velocity"': recipe.tracking.quantity == "velocity",
            "no push.force_n_m3, but amplitude_um": recipe.push.force_n_m3 == Push().force_n_m3,
        }
        self._require_uniform(recipe, wanted, ())
        turn = np.pi * (recipe.push.vibration_hz or 0) / recipe.tracking.frame_rate_khz / 1000
        if (step := 2 * self.amplitude_um[1] * np.sin(turn)) > recipe.scanner.longest_step_um:
            raise InputError(
                f"echoes.amplitude_um: the tissue would move {step:.0f} µm from one frame to the "
                f"next, and tracking follows {recipe.scanner.longest_step_um:.0f}"
            )

    def following(self, recipe: "Recipe", columns: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        return {"speed_m_s": recipe.material.shear_speed_m_s(columns["background_kpa"])}


class Liver(_Uniform):
    """Makes a dataset of liver exams. The link from fat to the tissue is an assumption."""

    DRAWN = ("fat_percent",)
    PARAMETERS = ("fat_percent", "background_db_cm_mhz", "background_pa_s")

    fat_percent: Range[Percent] = (1.0, 25.0)
    """The fat fraction."""
    db_cm_mhz_per_percent: Annotated[Number, Field(ge=0, le=0.05)] = 0.01
    """What each percent of fat adds to phantom.background_db_cm_mhz."""
    pa_s_per_percent: NotNegative = 0.04
    """What it adds to phantom.background_pa_s."""
    foci_mm: Several = (30.0, 40.0, 50.0)
    """The push, with its tracked rows, is fired at each of these depths."""
    voltages: Several = (30.0, 36.0, 43.0)
    """The drive at each focus. The force goes as its square, from push.force_n_m3 at the first."""
    echo_mm: Range[Positive] = (15.0, 60.0)
    """The depths of the frame that shows the echoes' attenuation."""
    reference_db_cm_mhz: Attenuation = 0.5
    """The reference phantom's attenuation."""

    @model_validator(mode="after")
    def _usable(self) -> Self:
        if len(self.voltages) != len(self.foci_mm) or min(np.diff(self.foci_mm)) <= 0:
            raise ValueError("foci_mm must rise, and voltages must have one value for each")
        if self.echo_mm[1] - self.echo_mm[0] < 10:
            raise ValueError("echo_mm must span 10 mm or more")
        return self

    def check(self, recipe: "Recipe") -> None:
        """In uniform tissue with no walls, one solve serves every focus."""
        push, tracking = recipe.push, recipe.tracking
        wanted = no_walls(recipe.domain) | {
            "no push.attenuation_db_cm_mhz, as the tissue has its own": (
                not push.attenuation_db_cm_mhz
            ),
            "no [vary]": recipe.vary == Vary(),
            'tracking.quantity = "displacement"': tracking.quantity == "displacement",
            "a tracking.delay_ms above zero": tracking.delay_ms > 0,
            "three or more tracked lines, to the right of the push": (
                tracking.lateral_pixels >= 3 and tracking.lateral_mm[0] > 0
            ),
        }
        self._require_uniform(recipe, wanted, _VISCOUS)
        lean = max(one.background_db_cm_mhz[1] for one in recipe.phantom.variants)
        if (most := lean + self.db_cm_mhz_per_percent * self.fat_percent[1]) > MAX_DB_CM_MHZ:
            raise InputError(
                f"phantom.background_db_cm_mhz: with the most fat it is {most:g}, "
                f"and the limit is {MAX_DB_CM_MHZ}"
            )

    def following(self, recipe: "Recipe", columns: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        links = {"db_cm_mhz": self.db_cm_mhz_per_percent, "pa_s": self.pa_s_per_percent}
        return {
            f"background_{key}": columns[f"background_{key}"] + slope * columns["fat_percent"]
            for key, slope in links.items()
        }

    def records(self, recipe: "Recipe") -> list[tuple[Box, int]]:
        """Each focus, then the liver at rest, and the reference phantom."""
        window, half = recipe.window, recipe.scanner.width_mm / 2
        shifts = (focus - recipe.push.z_mm for focus in self.foci_mm)
        gates = [window._replace(top=window.top + s, bottom=window.bottom + s) for s in shifts]
        wide = Box(window.middle - half, window.middle + half, *self.echo_mm)
        return [(gate, recipe.tracking.frames + 1) for gate in gates] + [(wide, 1)] * 2
