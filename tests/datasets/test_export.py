import h5py
import numpy as np
import pytest
import scipy.io
import xarray as xr
from scipy.interpolate import griddata

from shearsim.base import InputError
from tests.helpers import invoke
from validation.cases import error


@pytest.mark.parametrize("name", ["a.mat", "a.H5"])
@pytest.mark.parametrize("array", ["displacement", "displacement_noisy"])
def test_a_sample_takes_the_duke_layout(undisturbed, tmp_path, name, array):
    noisy = ["--noisy"] * ("noisy" in array)
    invoke("export", undisturbed, "-o", tmp_path / name, "--sample", 30, "--push", 2, *noisy)
    sample = xr.open_zarr(undisturbed).isel(sample=30)
    saved = scipy.io.loadmat(tmp_path / name) if "mat" in name else h5py.File(tmp_path / name)
    assert np.array_equal(saved["arfidata"], sample[array][2].transpose("axial", "lateral", "time"))
    assert np.array_equal(
        saved["arfidata_pushes"][..., 0], sample[array][0].values.transpose(1, 2, 0)
    )
    assert np.ravel(saved["t"]) == pytest.approx(np.arange(40) / 6000)
    assert np.ravel(saved["axial"])[0] == 9.75
    assert np.ravel(saved["lat"])[0] == 4.35
    assert np.array_equal(saved["modulus"], sample.modulus)


def test_the_paraview_field_agrees_with_the_store_at_the_probes(undisturbed, tmp_path):
    invoke("export", undisturbed, "-o", tmp_path / "a.vtkhdf", "--sample", 3, "--push", 1)
    sample, vtk = (
        xr.open_zarr(undisturbed).isel(sample=3, push=1).load(),
        h5py.File(tmp_path / "a.vtkhdf")["VTKHDF"],
    )
    points = vtk["Points"][:, :2]
    assert (*points.min(axis=0), *points.max(axis=0)) == pytest.approx((0, -40, 38, 0), abs=1e-9)
    assert set(vtk["CellData/modulus_kpa"]) == {
        sample.inclusion_kpa.item(),
        sample.background_kpa.item(),
    }
    start = vtk["Steps/PointDataOffsets/displacement_um"][17]
    upwards = vtk["PointData/displacement_um"][start : start + len(points), 1]
    probed = griddata(points, -upwards, tuple(np.meshgrid(sample.tracked_x_mm, -sample.axial)))
    assert vtk["Steps/Values"][17] == sample.time[17]
    assert error(probed, sample.displacement.values[17]) < 4


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["a.txt"], "output"),
        (["a.mat", "--push", 3], "push"),
        (["a.mat", "--sample", -1], "sample"),
    ],
)
def test_bad_requests_write_nothing(undisturbed, tmp_path, arguments, cause):
    with pytest.raises(InputError, match=f"^{cause}"):
        invoke("export", undisturbed, "-o", tmp_path / arguments[0], *arguments[1:])
    assert not list(tmp_path.iterdir())
