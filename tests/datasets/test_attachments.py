"""Label images, meshes and force fields that a recipe names."""

import gmsh
import numpy as np
import pytest
import scipy.io
from PIL import Image

import shearsim
from shearsim.base import InputError
from shearsim.datasets.plan import Plan
from shearsim.datasets.verify import verify
from shearsim.meshes.kernel import gmsh_model

Z, X = np.mgrid[0.1:40:0.2, 0.1:38:0.2]
DISC = (np.hypot(X - 19, Z - 17) < 4).astype(np.uint8)
LESION = {"label": 1, "kpa": 60, "lesion": True}


def labels_of(drawing, regions=(LESION,)):
    phantom, recipe = shearsim.draw(
        shearsim.load_recipe(phantom={"drawing": drawing, "regions": regions})
    )
    return phantom.images(recipe.tracking.axial_mm, recipe.map_lateral_mm)


def disc_overlap(images):
    circle = shearsim.Phantom(x_mm=19, z_mm=17, diameter_mm=8, inclusion_kpa=1, background_kpa=1)
    recipe = shearsim.load_recipe()
    true = circle.images(recipe.tracking.axial_mm, recipe.map_lateral_mm)["mask"]
    assert set(images["modulus"][images["mask"]]) == {60}
    return np.sum(true & images["mask"]) / np.sum(true | images["mask"])


def save_mesh(
    path, scale=1.0, up=1, groups=("background", "Lesion"), fragment=True, left=0, order=1, **more
):
    with gmsh_model({"Mesh.MeshSizeMax": 0.6 * scale, "Mesh.ElementOrder": order} | more):
        occ = gmsh.model.occ
        box = occ.addRectangle(left, 0, 0, 38 * scale, up * 40 * scale)
        disc = occ.addDisk(left + 19 * scale, up * 17 * scale, 0, 4 * scale, 4 * scale)
        if fragment:
            occ.cut([(2, box)], [(2, disc)], removeTool=False)
        occ.synchronize()
        for surface, name in zip((box, disc), groups, strict=False):
            gmsh.model.addPhysicalGroup(2, [surface], name=name)
        gmsh.model.mesh.generate(2)
        gmsh.write(str(path))
    return path


@pytest.mark.parametrize("kind", ["grey", "palette", "colour", "layer", "16 bits", "npy", "mat"])
def test_a_label_image_gives_its_shape_however_it_is_saved(tmp_path, kind):
    file, label = tmp_path / f"a.{kind if kind in ('npy', 'mat') else 'png'}", 1
    if kind == "npy":
        np.save(file, DISC > 0)
    elif kind == "mat":
        scipy.io.savemat(file, {"anything": DISC.astype(float)})
    elif kind in ("colour", "layer"):
        colours = [(0, 0, 0, 255) if kind == "colour" else (9, 9, 9, 0), (255, 0, 16, 255)]
        Image.fromarray(np.array(colours, np.uint8)[DISC]).save(file)
        label = "#FF0010"
    else:
        label = 700 if kind == "16 bits" else 1
        image = Image.fromarray(DISC * np.uint16(label) if label > 1 else DISC)
        if kind == "palette":
            image.putpalette([255, 255, 255, 200, 0, 0])
        image.save(file)
    assert (
        disc_overlap(labels_of({"file": file, "pixel_mm": 0.2}, [LESION | {"label": label}])) > 0.98
    )


@pytest.mark.parametrize(
    ("saved", "unit"),
    [
        ({}, "mm"),
        ({"scale": 1e-3, "up": -1, "order": 2}, "m"),
        ({"Mesh.MshFileVersion": 2.2, "Mesh.RecombineAll": 1}, "mm"),
        ({"Mesh.Binary": 1, "scale": 0.1}, "cm"),
    ],
)
def test_a_mesh_gives_its_shape_however_it_is_saved(tmp_path, saved, unit):
    drawing = {"file": save_mesh(tmp_path / "a.msh", **saved), "unit": unit}
    assert disc_overlap(labels_of(drawing, [LESION | {"label": "lesion"}])) > 0.98


@pytest.mark.parametrize(
    ("saved", "cause"),
    [
        ({"groups": ()}, "no physical groups"),
        ({"groups": ("background",), "Mesh.SaveAll": 1}, "surface 2 is in no physical group"),
        ({"scale": 1e-3}, 'in mm it spans x 0..0.038 mm.* is its unit = "m"'),
        ({"scale": 0.1}, 'is its unit = "cm"'),
        ({"scale": 1e3}, "check unit"),
        ({"up": 1, "left": -19}, "the tissue starts at 0; give left_mm"),
        ({"fragment": False}, "its surfaces overlap"),
        ({"groups": ("fat", "lesion")}, "a.msh has the label fat, which no region lists"),
    ],
)
def test_a_faulty_mesh_is_refused_by_name(tmp_path, saved, cause):
    drawing = {"file": save_mesh(tmp_path / "a.msh", **saved)}
    with pytest.raises(InputError, match=cause):
        labels_of(drawing, [LESION | {"label": "lesion"}])


def test_no_script_in_or_beside_a_mesh_is_run(tmp_path):
    script = f'Printf("ran") > "{tmp_path}/ran";\n'
    (tmp_path / "script.msh").write_text(script)
    (tmp_path / "a.msh.opt").write_text(script)
    with pytest.raises(InputError, match="not a gmsh mesh"):
        labels_of({"file": tmp_path / "script.msh"})
    labels_of({"file": save_mesh(tmp_path / "a.msh")}, [LESION | {"label": "lesion"}])
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("values", "keys", "cause"),
    [
        (DISC + 2 * (Z > 30), {}, "a.npy has the label 2, which no region lists"),
        (0 * DISC, {}, "label 1 is not in a.npy; it has 0"),
        (DISC / 2, {}, "whole numbers"),
        (DISC, {"pixel_mm": None}, "give its pixel_mm"),
        (DISC, {"pixel_mm": 2e-4}, "check pixel_mm"),
        (DISC, {"pixel_mm": 200}, "check pixel_mm"),
        (DISC, {"unit": "m"}, "unit is not for an image"),
        (DISC, {"pixel": 1}, "did you mean pixel_mm"),
        (np.random.default_rng(0).integers(2, size=Z.shape), {}, "is it speckled"),
    ],
)
def test_a_faulty_image_is_refused_by_name(tmp_path, values, keys, cause):
    np.save(tmp_path / "a.npy", values)
    with pytest.raises(InputError, match=cause):
        labels_of({"file": tmp_path / "a.npy", "pixel_mm": 0.2} | keys)


@pytest.mark.parametrize(
    ("values", "changes", "cause"),
    [
        (np.zeros((4, 4)), {}, "not all zero"),
        (np.full((4, 4), np.nan), {}, "finite"),
        (np.ones((4, 4, 4)), {}, "one image"),
        (np.ones((4, 4)), {"vary": {"push_z_mm": 9}}, "own depth"),
        (np.ones((4, 4)), {"domain": {"depth_mm": 31}}, "a push lies outside"),
    ],
)
def test_a_faulty_force_field_is_refused_by_name(tmp_path, values, changes, cause):
    np.save(tmp_path / "f.npy", values)
    field = {"file": tmp_path / "f.npy", "offset_mm": (-1, 1), "depth_mm": (5, 35)}
    with pytest.raises(InputError, match=cause):
        shearsim.load_recipe(push={"field": field}, **changes)


def test_a_store_needs_its_files_no_more_and_notices_that_one_has_changed(tmp_path, recipe_file):
    folder, store = tmp_path / "Mine", tmp_path / "s.zarr"
    folder.mkdir()
    np.save(folder / "Labels.npy", DISC)
    (recipe := folder / "r.toml").write_text(
        recipe_file.read_text().replace("diameter_mm = [3, 5]", "")
        + '[phantom.Drawing]\nFile = "Labels.npy"\npixel_mm = 0.2\n'
        + "[[phantom.regions]]\nLabel = 1\nkPa = [50, 70]\nlesion = true\n"
    )
    shearsim.generate(recipe, store, count=2, workers=1)
    np.save(folder / "Labels.npy", np.roll(DISC, 3))
    with pytest.raises(shearsim.ShearsimError, match=r"another recipe \(phantom.drawing"):
        Plan(recipe, store).create()
    (folder / "Labels.npy").unlink()
    data = shearsim.open_store(store)
    assert verify(store).sound
    assert np.array_equal(data.region, 2 * data["mask"])
    assert len(set(data.modulus.max(("axial", "map_lateral")).values)) == 2
    assert len(data.card) < 5000
