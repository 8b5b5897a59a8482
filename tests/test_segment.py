import csv
from pathlib import Path

import numpy as np
import pytest
import scipy.io
from PIL import Image

import shearsim
from shearsim.base import InputError
from tests.helpers import contents, invoke, save_v73
from tests.test_cli import imported_by

Z, X = np.indices((90, 120))
SIZE = "--depth-mm", 18, "--width-mm", 24


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def lesion(radius=20, ratio=0.4):
    """B-mode, a stiffness image and the mask, in whole grey levels."""
    random, mask = np.random.default_rng(radius), np.hypot(Z - 40, X - 65) < radius
    stiffness = 150 * np.where(mask, ratio, 1) + random.normal(0, 8, Z.shape)
    return random.integers(60, 200, Z.shape, np.uint8), stiffness.astype(np.uint8), mask


def measures(folder="out"):
    return list(csv.DictReader(Path(folder, "measures.csv").read_text().splitlines()))


def segmented(*arguments):
    invoke("segment", *arguments, "-o", "out")
    return np.array(Image.open("out/mask.png")) > 0


def test_every_format_gives_the_same_mask():
    b_mode, strain, mask = lesion()
    np.save("b.npy", b_mode)
    np.save("s.npy", strain / 100)
    np.save("rgb.npy", np.dstack([b_mode] * 3))
    scipy.io.savemat("both.mat", {"BMode": b_mode, "Strain": -1.0 * strain, "fs": 40})
    save_v73("new.mat", {"b_mode": 1.0 * b_mode, "strain": 1.0 * strain})
    Image.fromarray(b_mode).convert("RGBA").save("b.PNG")
    Image.fromarray(b_mode).convert("P").save("palette.png")
    Image.fromarray(200 * strain.astype(np.uint16)).save("s.png")
    Image.fromarray(np.float32(strain / 7)).save("s.tif")
    expected = segmented("--b-mode", "b.npy", "--strain", "s.npy")
    assert np.mean(expected == mask) > 0.99
    for first, second in [("both.mat",) * 2, ("new.mat",) * 2, ("b.PNG", "s.png")]:
        assert np.array_equal(segmented("--b-mode", first, "--strain", second), expected)
    for first in "palette.png", "rgb.npy":
        assert np.array_equal(segmented("--b-mode", first, "--strain", "s.tif"), expected)
    assert (np.array(Image.open("out/overlay.png")) == [255, 40, 40]).all(axis=2).sum() > 500


def test_harmonic_images_may_be_pages_files_or_an_array_in_either_order(scanned):
    one = shearsim.open_store(scanned).isel(sample=0).load()
    np.save("b.npy", one.b_mode)
    np.save("h.npy", one.hmi)
    np.save("m.npy", one["mask"])
    scipy.io.savemat("h.mat", {"images": np.moveaxis(one.hmi.values, 0, 2)})
    scipy.io.savemat("cell.mat", {"b_mode": one.b_mode, "hmi": np.fromiter(one.hmi.values, object)})
    first, *rest = pages = list(map(Image.fromarray, one.hmi.values))
    first.save("h.tiff", save_all=True, append_images=rest)
    for number, page in enumerate(pages):
        page.save(f"{number}.tif")
    each = [word for number in range(10) for word in ("--hmi", f"{number}.tif")]
    common, found = ("--b-mode", "b.npy", "--mask", "m.npy", "--saliency"), []
    for hmi in each, *(("--hmi", name) for name in ("h.npy", "h.mat", "cell.mat", "h.tiff")):
        segmented(*common, *hmi, "--depth-mm", 19.2, "--width-mm", 19.2)
        found += measures()
    assert found == found[:1] * 5
    assert float(found[0]["diameter_mm"]) == pytest.approx(8, abs=0.3)
    assert 0.5 < float(found[0]["displacement_ratio"]) < 0.8
    assert float(found[0]["salient_pixels_10"]) > 0
    segmented("--hmi", "h.npy", "--mask", "m.npy")
    assert float(measures()[0]["dice"]) > 0.93


def test_a_store_gives_a_mask_for_each_sample_without_pytorch(pressed):
    code = f"from shearsim.cli import app; app(['segment', {str(pressed)!r}, '-o', 'out'])"
    assert imported_by(code).isdisjoint({"torch", "skimage", "numba"})
    assert [float(row["dice"]) > 0.85 for row in measures()] == [True] * 3
    assert Image.open("out/sample-2.mask.png").size == (200, 200)


def test_the_ratios_change_is_from_each_patients_first_visit():
    for name, ratio in ("a", 0.2), ("b", 0.5), ("c", 0.4):
        b_mode, hmi, _ = lesion(20, ratio)
        np.savez(name, b_mode=b_mode, hmi=hmi / 100)
    rows = [("=Ann", 0, "a"), ("Bo", 0, "b"), ("=ann ", 3, "b"), ("Bo", "2,5", "c")]
    text = "".join(f"{who};{week};{n}.npz;{n}.npz;18;24\r\n" for who, week, n in rows)
    Path("t.csv").write_text(f"Trial\r\nPatient;Visit;B-mode;HMI;Depth (mm);Width (mm)\r\n{text}")
    invoke("segment", "t.csv", "--model", "mrf", "-o", "out")
    changes = [float(row["ratio_change_percent"]) for row in measures()]
    assert changes == pytest.approx([0, 0, 150, -20], abs=5)
    assert measures()[0]["patient"] == "'=Ann"
    Path("t.csv").write_text("patient,visit,b_mode\nA,2,a.npz\nA,1,b.npz")
    with pytest.raises(InputError, match=r"visit must follow .*row 3"):
        invoke("segment", "t.csv", "-o", "out")


def test_a_lesions_size_is_followed_over_frames():
    radii = np.array([10, 14, 22, 18, 18, 18, 18])
    np.save("b.npy", lesion()[0])
    np.save("h.npy", [[lesion(radius)[1]] * 2 for radius in radii])
    invoke("segment", "--b-mode", "b.npy", "--hmi", "h.npy", "--model", "mrf", *SIZE, "-o", "out")
    each, steady = (
        [float(row[key]) for row in measures()] for key in ("area_mm2", "steady_area_mm2")
    )
    assert each == pytest.approx(np.pi * (radii / 5) ** 2, rel=0.08)
    assert steady == pytest.approx(np.array(each)[[0, 1, 2, 2, 2, 2, 3]], rel=0.02)
    assert Path("out/sizes.png").exists()


def test_a_picture_gives_no_displacement_ratio():
    Image.fromarray(lesion()[1]).save("h.png")
    printed = invoke("segment", "--hmi", "h.png", "--model", "mrf", *SIZE, "-o", "out").stdout
    assert "no displacement ratio" in printed
    assert "displacement_ratio" not in measures()[0]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--b-mode b.png --strain colour.png", r"strain colour.png: it is in colour"),
        ("--b-mode b.png --strain flat.png", "strain: it is constant"),
        ("--b-mode b.png --strain cut.png", "strain is 90 × 60 pixels and b_mode 90 × 120"),
        ("--b-mode b.png --strain nan.npy", "strain: 12% of its pixels are NaN"),
        ("--b-mode b.png --mask cut.png", "mask cut.png: it has more than two levels"),
        ("--b-mode b.png --strain gap.npy", "could hide the lesion"),
        ("--b-mode one.npz --hmi one.npz", "called hmi; it has bmode"),
        ("--hmi map.npy", "as if in colour"),
        ("--hmi cut.tif", "cannot be read"),
        ("--b-mode none.png", "b_mode none.png: there is no such file"),
        ("--b-mode b.png --depth-mm 3", "both depth_mm and width_mm"),
        ("--b-mode b.png --strain b.png --model hminet", "reads no strain"),
        ("--b-mode b.png --model hminet --saliency", "needs a reference mask"),
        ("--b-mode b.png --without b-mode", "no image is left"),
        ("", "give a store or a table"),
    ],
)
def test_what_cannot_be_used_is_named_and_nothing_is_written(arguments, message):
    b_mode, strain, mask = lesion()
    pictures = {"b": b_mode, "colour": np.dstack([strain, ~strain, b_mode]), "cut": strain[:, :60]}
    for name, image in (pictures | {"flat": 0 * b_mode}).items():
        Image.fromarray(image).save(f"{name}.png")
    np.save("nan.npy", np.where(mask, np.nan, strain))
    np.save("gap.npy", np.where(np.hypot(Z - 40, X - 65) < 9, np.nan, strain))
    np.save("map.npy", pictures["colour"] / 255)
    np.savez("one.npz", b_mode=b_mode)
    Image.open("b.png").save("cut.tif", save_all=True, append_images=[Image.open("b.png")] * 9)
    Path("cut.tif").write_bytes(Path("cut.tif").read_bytes()[:54_000])
    before = contents(".")
    with pytest.raises(InputError, match=message):
        invoke("segment", *arguments.split(), "-o", "out")
    assert contents(".") == before


def test_evaluate_takes_a_tables_split_by_patient_and_stretches_only_if_asked():
    b_mode, strain, mask = lesion()
    np.savez("a.npz", b_mode=b_mode, strain=strain[:, ::2], mask=mask)
    rows = (f"{who},a.npz,a.npz,a.npz\n" for who in ("A,", "A,test", "B,train"))
    Path("t.csv").write_text(f"patient,split,b_mode,strain,mask\n{''.join(rows)}")
    with pytest.raises(InputError, match="unlike proportions"):
        invoke("evaluate", "mrf", "t.csv")
    assert (
        "all (2) | mrf | B-mode + strain | 0.9"
        in invoke("evaluate", "mrf", "t.csv", "--stretch").stdout
    )


def test_only_its_own_files_are_replaced():
    np.save("s.npy", lesion()[1])
    segmented("--strain", "s.npy")
    with pytest.raises(InputError, match="holds other files"):
        segmented("--strain", "s.npy", "--mask", "out/mask.png")
    Path("out/notes.txt").write_text("mine")
    with pytest.raises(InputError, match="holds other files"):
        segmented("--strain", "s.npy")
    assert Path("out/notes.txt").exists()
