"""The names, axes and units of every array that a store can hold."""

from typing import NamedTuple

from shearsim.datasets.ranges import Vary, numbers
from shearsim.meshes.phantom import Phantom


class Spec(NamedTuple):
    """What an array holds."""

    dims: tuple[str, ...]
    units: str
    description: str
    dtype: str = "float64"

    @property
    def attrs(self) -> dict[str, str]:
        return {"units": self.units, "description": self.description}


_MOVIE = ("sample", "push", "time", "axial", "lateral")
_MAP = ("sample", "axial", "map_lateral")
_ECHO = ("sample", "depth", "beam")
_LINES = ("sample", "frequency", "axial", "line")
SPECS = {
    "displacement": Spec(_MOVIE, "µm", "Axial displacement, positive downwards", "float32"),
    "displacement_noisy": Spec(_MOVIE, "µm", "Axial displacement with white noise", "float32"),
    "lateral_displacement": Spec(_MOVIE, "µm", "Lateral displacement, positive in +x", "float32"),
    "velocity": Spec(_MOVIE, "mm/s", "Axial particle velocity, positive downwards", "float32"),
    "velocity_noisy": Spec(_MOVIE, "mm/s", "Axial particle velocity with white noise", "float32"),
    "lateral_velocity": Spec(_MOVIE, "mm/s", "Lateral velocity, positive in +x", "float32"),
    "viscosity": Spec(_MAP, "Pa s", "Shear viscosity at low frequency", "float32"),
    "region": Spec(_MAP, "1", "0 background, 1 inclusion, then the further regions", "uint8"),
    "case": Spec(("sample",), "1", "Which of the recipe's cases it is", "int64"),
    "modulus": Spec(_MAP, "kPa", "Young's modulus", "float32"),
    "mask": Spec(_MAP, "1", "1 in the inclusion, 0 in the background", "uint8"),
    "split": Spec(("sample",), "1", "0 train, 1 validation, 2 test", "uint8"),
    "group": Spec(("sample",), "1", "A digest of the patient's or phantom's name", "int64"),
    "x_mm": Spec(("sample",), "mm", "Lateral position of the inclusion's centre"),
    "z_mm": Spec(("sample",), "mm", "Depth of the inclusion's centre"),
    "diameter_mm": Spec(("sample",), "mm", "Diameter of the inclusion; 0 if there is none"),
    "inclusion_kpa": Spec(("sample",), "kPa", "Young's modulus of the inclusion"),
    "background_kpa": Spec(("sample",), "kPa", "Young's modulus of the background"),
    "rf": Spec(("sample", "time", "echo_time", "channel"), "1", "Raw channel RF", "float32"),
    "rf_loupas": Spec(_MOVIE, "mm/s", "Axial velocity, tracked in the raw channels", "float32"),
    "das_loupas": Spec(_MOVIE, "mm/s", "Axial velocity, tracked after beamforming", "float32"),
    "filtered": Spec(_MOVIE, "mm/s", "The same, after median and morphological filters", "float32"),
    "speed_m_s": Spec(("sample",), "m/s", "Shear wave speed"),
    "amplitude_um": Spec(("sample",), "µm", "The greatest displacement in the imaged window"),
    "echo_time": Spec(("echo_time",), "µs", "Time since the plane wave was fired"),
    "channel": Spec(("channel",), "mm", "Lateral position of an element"),
    "tracking_rf": Spec(
        ("sample", "focus", "frame", "gate", "lateral"), "1", "Beamformed RF at a focus", "float32"
    ),
    "focal_displacement": Spec(
        ("sample", "focus", "frame", "lateral"), "µm", "True mean motion at a focus", "float32"
    ),
    "echo_rf": Spec(_ECHO, "1", "Beamformed RF of the liver at rest", "float32"),
    "reference_rf": Spec(_ECHO, "1", "Beamformed RF of the reference phantom", "float32"),
    "b_mode": Spec(_MAP, "dB", "The envelope below its peak, after depth gain", "float32"),
    "hmi": Spec(
        ("sample", "frequency", "axial", "map_lateral"),
        "1",
        "Tracked peak-to-peak displacement, filtered, over the background's at that depth",
        "float32",
    ),
    "peak_to_peak": Spec(_LINES, "µm", "True peak-to-peak displacement on each line", "float32"),
    "peak_to_peak_tracked": Spec(_LINES, "µm", "The same, as tracked in speckle", "float32"),
    "frequency": Spec(("frequency",), "Hz", "Frequency of the push's modulation"),
    "line": Spec(("line",), "mm", "Lateral position of a push, and of the line that tracks it"),
    "strain": Spec(_MAP, "%", "Axial strain as tracked, positive in compression", "float32"),
    "true_strain": Spec(_MAP, "%", "True axial strain, positive in compression", "float32"),
    "rf_before": Spec(_ECHO, "1", "Beamformed RF before the compression", "float32"),
    "rf_after": Spec(_ECHO, "1", "Beamformed RF after it", "float32"),
    "compression_percent": Spec(("sample",), "%", "How far the probe shortens the tissue"),
    "window_mm": Spec(("sample", "side"), "mm", "Depth and width; 0 if unknown", "float32"),
    "side": Spec(("side",), "1", "0 axial, 1 lateral", "int64"),
    "fat_percent": Spec(("sample",), "%", "Fat fraction"),
    "focus": Spec(("focus",), "mm", "Depth of a push's focus"),
    "voltage": Spec(("focus",), "V", "Drive voltage of a push"),
    "frame": Spec(("frame",), "ms", "Time since the push began"),
    "gate": Spec(("gate",), "mm", "Depth below the focus"),
    "depth": Spec(("depth",), "mm", "Depth"),
    "beam": Spec(("beam",), "mm", "Lateral position of a beamformed line"),
    "sample": Spec(("sample",), "1", "Index of the sample", "int64"),
    "push": Spec(("push",), "1", "Index of the push", "int64"),
    "time": Spec(("time",), "ms", "Time since the push began"),
    "axial": Spec(("axial",), "mm", "Depth"),
    "lateral": Spec(("lateral",), "mm", "Lateral offset from the push"),
    "map_lateral": Spec(("map_lateral",), "mm", "Lateral position of a label's pixel"),
    "tracked_x_mm": Spec(("push", "lateral"), "mm", "Lateral position of a tracked line"),
}
_UNITS = {"mm": "mm", "ms": "ms", "s": "Pa s", "deg": "degree", "db": "dB", "mhz": "dB/cm/MHz"}
SPECS |= {
    name: Spec(
        ("sample",),
        _UNITS.get(name.rpartition("_")[2], "1"),
        str(field.description).removesuffix("."),
        "int64" if field.annotation is int else "float64",
    )
    for name, field in (Phantom.model_fields | Vary.model_fields).items()
    if name in (*numbers(Phantom), *Vary.model_fields) and name not in SPECS
}
IMPORTED_IMAGES = {
    name: SPECS[name]._replace(units="1", description=description)
    for name, description in {
        "b_mode": "B-mode as it was given; all zero if there was none",
        "hmi": "Harmonic motion images as they were given; all zero if there were none",
        "frequency": "Index of the image",
        "axial": "Index of the row",
        "map_lateral": "Index of the column",
    }.items()
}


def spec_of(name: str, noise_model: str) -> Spec:
    spec = SPECS[name]
    text = spec.description.replace("with white noise", "as tracked in speckle")
    return spec._replace(description=text) if noise_model == "tracked" else spec
