import shutil

import pytest
from hypothesis import settings

import shearsim
from tests.helpers import COUNT, SMALL, SMALL_HARMONIC, SMALL_SCANNER, TINY

settings.register_profile("quick", max_examples=40, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def recipe_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("recipes") / "small.toml"
    path.write_text(SMALL)
    return path


@pytest.fixture(scope="session")
def undisturbed(tmp_path_factory, recipe_file):
    """A finished store of COUNT small samples. Tests only read it."""
    path = tmp_path_factory.mktemp("stores") / "small.zarr"
    shearsim.generate(recipe_file, path, count=COUNT, workers=2)
    return path


@pytest.fixture
def copy(undisturbed, tmp_path):
    return shutil.copytree(undisturbed, tmp_path / "copy.zarr")


@pytest.fixture(scope="session")
def paper(tmp_path_factory):
    """24 samples of the paper's recipe. Tests only read it."""
    path = tmp_path_factory.mktemp("stores") / "paper.zarr"
    shearsim.generate("paper", path, count=24)
    return path


@pytest.fixture(scope="session")
def realistic(tmp_path_factory):
    """Likewise, 8 of the realistic recipe."""
    path = tmp_path_factory.mktemp("stores") / "realistic.zarr"
    shearsim.generate("realistic", path, count=8)
    return path


@pytest.fixture(scope="session")
def tracked(tmp_path_factory, recipe_file):
    """The first two phantoms of `undisturbed`, with tracked noise."""
    path = tmp_path_factory.mktemp("stores") / "tracked.zarr"
    recipe = shearsim.load_recipe(recipe_file, noise={"model": "tracked"}, scanner=SMALL_SCANNER)
    shearsim.generate(recipe, path, count=2)
    return path


@pytest.fixture(scope="session")
def vibrating(tmp_path_factory):
    """Six short records of echoes."""
    path = tmp_path_factory.mktemp("stores") / "echoes.zarr"
    recipe = shearsim.load_recipe(
        "echoes",
        scanner=SMALL_SCANNER,
        tracking={"frames": 24, "delay_ms": 8, "lateral_pixels": 8, "axial_pixels": 12},
        split={"samples": [3, 1, 2]},
        solver={"accuracy": 0.03},
    )
    shearsim.generate(recipe, path, count=6)
    return path


@pytest.fixture(scope="session")
def livers(tmp_path_factory):
    """An elastic liver with no fat, and a fatty one."""
    folder = tmp_path_factory.mktemp("stores")
    (folder / "livers.csv").write_text(
        "x_mm,z_mm,diameter_mm,inclusion_kpa,background_kpa,fat_percent\n0,40,0,9,9,0\n0,40,0,9,9,25"
    )
    recipe = shearsim.load_recipe("liver", phantom={"background_pa_s": 0})
    shearsim.generate(recipe, folder / "liver.zarr", phantoms=folder / "livers.csv")
    return folder / "liver.zarr"


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    path = tmp_path_factory.mktemp("settings") / "tiny.toml"
    path.write_text(TINY)
    return path


@pytest.fixture(scope="session")
def trained(tmp_path_factory, undisturbed, tiny):
    """A finished run on the small store. Tests only read it."""
    from shearsim.train import fit

    path = tmp_path_factory.mktemp("runs") / "run"
    fit(undisturbed, path, tiny, device="cpu", progress=False)
    return path


@pytest.fixture(scope="session")
def harmonic(tmp_path_factory):
    """Six lesions at three frequencies, as small images."""
    path = tmp_path_factory.mktemp("stores") / "harmonic.zarr"
    shearsim.generate(shearsim.load_recipe("harmonic", **SMALL_HARMONIC), path, count=6)
    return path


@pytest.fixture(scope="session")
def scanned(tmp_path_factory):
    """Two faint lesions under the whole `harmonic` recipe: a stiffer and a softer one."""
    folder = tmp_path_factory.mktemp("stores")
    (folder / "lesions.csv").write_text(
        "x_mm,z_mm,diameter_mm,inclusion_kpa,background_kpa,case,inclusion_echo_db,split\n"
        "18,19,8,70,15,0,0,test\n20,21,8,6,25,2,0,test"
    )
    shearsim.generate("harmonic", folder / "scanned.zarr", phantoms=folder / "lesions.csv")
    return folder / "scanned.zarr"


@pytest.fixture(scope="session")
def pressed(tmp_path_factory):
    """Three lesions of the `strain` recipe that B-mode does not show."""
    path = tmp_path_factory.mktemp("stores") / "strain.zarr"
    changes = {"phantom": {"inclusion_echo_db": 0}, "split": {"samples": [0, 0, 1]}}
    shearsim.generate(shearsim.load_recipe("strain", **changes), path, count=3)
    return path
