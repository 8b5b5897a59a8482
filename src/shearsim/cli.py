"""The command line. Each command imports what it needs, so that `--help` answers at once."""

import json
import sys
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

app = typer.Typer(
    help="Simulate shear waves in tissue phantoms, store them, and train networks on them.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Recipe = Annotated[
    str, Argument(metavar="RECIPE", help="A built-in recipe, such as paper, or a TOML file.")
]
Store = Annotated[str, Argument(metavar="STORE", help="The store's folder.")]
Count = Annotated[int | None, Option(metavar="N", help="Samples; by default, the recipe's count.")]
Seed = Annotated[int, Option(metavar="S", help="Seed of the phantoms and the noise.")]
Phantoms = Annotated[
    Path | None, Option(metavar="TABLE.csv", help="One phantom a row, in place of random ones.")
]
Sample = Annotated[int, Option(metavar="N", help="Index of the sample.")]
Output = Annotated[Path, Option("--output", "-o", metavar="FILE", help="The file to write.")]
Run = Annotated[Path, Argument(metavar="RUN", help="The training run's folder.")]
Snr = Annotated[
    str | None, Option(metavar="DB", help="Noise level, or clean; by default, the store's.")
]
Method = Annotated[
    str,
    Argument(
        metavar="RUN",
        help="A run's folder, or compact, realistic, time-of-flight, lpvi, hminet or mrf.",
    ),
]
Split = Annotated[str, Option(metavar="NAME", help="train, validation or test.")]
Keys = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="What a file does not say; repeatable."),
]
Acquisition = Annotated[Path | None, Option(metavar="FILE.toml", help="The same keys, in a file.")]
Json = Annotated[bool, Option("--json", help="Print JSON, not a table.")]
Device = Annotated[str, Option(metavar="NAME", help="auto, cpu or gpu.")]
Stretch = Annotated[
    bool, Option("--stretch", help="Images of unlike proportions show the same window.")
]
_TRAINING_LIBRARIES = (
    "lightning",
    "onnx",
    "onnxscript",
    "safetensors",
    "skimage",
    "torch",
)


@app.command()
def demo(
    folder: Annotated[
        Path, Argument(metavar="[FOLDER]", help="Where the store, the run and the report go.")
    ] = Path("demo"),
) -> None:
    """Simulate, train, score and report, in about a minute."""
    from shearsim import demo

    demo.demo(folder)


@app.command()
def generate(
    recipe: Recipe,
    store: Store,
    count: Count = None,
    seed: Seed = 0,
    phantoms: Phantoms = None,
    workers: Annotated[
        int | None, Option(metavar="N", help="Solver processes; by default, one a core.")
    ] = None,
    scheduler: Annotated[
        str | None, Option(metavar="ADDRESS", help="Run on this Dask cluster.")
    ] = None,
) -> None:
    """Make a dataset, or resume or extend one.

    Under mpirun or srun, the ranks share the work.
    """
    from shearsim.datasets import card, generate, launchers
    from shearsim.datasets import store as stores

    place = launchers.find_place()
    made = generate.generate(
        recipe,
        store,
        count=count,
        seed=seed,
        phantoms=phantoms,
        workers=workers,
        scheduler=scheduler,
        place=place,
    )
    if place.size > 1 and not place.world:
        print(f"task {place.rank} of {place.size}: {made}; the other tasks make the rest")
    elif place.rank == 0:
        splits = card.split_counts(stores.Store.open(store))
        print(f"{made}, {made.made} of them new. {store} has {splits}.")


@app.command()
def submit(
    recipe: Recipe,
    store: Store,
    count: Count = None,
    seed: Seed = 0,
    phantoms: Phantoms = None,
    tasks: Annotated[
        int | None, Option(metavar="N", help="Array tasks; by default, about 10 minutes each.")
    ] = None,
    partition: Annotated[str | None, Option(metavar="NAME", help="Slurm partition.")] = None,
    account: Annotated[str | None, Option(metavar="NAME", help="Slurm account.")] = None,
    time: Annotated[
        str | None, Option(metavar="LIMIT", help="Time limit; by default, from the estimate.")
    ] = None,
    mem: Annotated[
        str | None, Option(metavar="SIZE", help="Memory of a task; by default, from the estimate.")
    ] = None,
    cpus_per_task: Annotated[int, Option(metavar="N", help="Solver processes in a task.")] = 1,
    throttle: Annotated[int | None, Option(metavar="N", help="Most tasks at one time.")] = None,
    sbatch: Annotated[
        list[str] | None, Option(metavar="FLAG", help="Any other flag: --sbatch=--qos=low.")
    ] = None,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Print the scripts and the estimate, and do nothing.")
    ] = False,
) -> None:
    """Make a dataset with a Slurm array job.

    A second job waits for the array, then verifies and finishes the store.
    """
    from shearsim.datasets.plan import Plan
    from shearsim.slurm.submit import Site, Submission

    site = Site(
        tasks=tasks,
        partition=partition,
        account=account,
        time=time,
        mem=mem,
        cpus_per_task=cpus_per_task,
        throttle=throttle,
        sbatch=tuple(sbatch or ()),
    )
    submission = Submission(Plan(recipe, store, count, seed, phantoms), site)
    print(submission.preview() if dry_run else submission.submit())


@app.command()
def status(
    store: Store,
    quick: Annotated[
        bool, Option("--quick", help="Read only the records and indices, not the samples.")
    ] = False,
) -> None:
    """Show what is done, missing, failed or damaged, and why.

    Exits 0 only if every sample is done.
    """
    from shearsim.datasets import progress

    found = progress.status(store, quick=quick, progress=True)
    print(found)
    raise typer.Exit(0 if found.complete else 1)


@app.command()
def verify(
    store: Store,
    mark: Annotated[
        bool, Option("--mark", help="Remove damaged samples, so that generate makes them again.")
    ] = False,
) -> None:
    """Check a store's bytes, frames, splits and wave speeds.

    Exits 0 only if it is complete and sound.
    """
    from shearsim.datasets import verify

    report = verify.verify(store, mark=mark, progress=True)
    print(report)
    raise typer.Exit(0 if report.sound else 1)


@app.command()
def show(store: Store, output: Output, sample: Sample = 0) -> None:
    """Draw a sample (.png, .pdf, .svg), or film its waves (.gif)."""
    from shearsim import pictures

    pictures.show(store, output, sample)


@app.command()
def export(
    store: Store,
    output: Output,
    sample: Sample = 0,
    push: Annotated[int, Option(metavar="K", help="Index of the push.")] = 0,
    noisy: Annotated[bool, Option("--noisy", help="Write the noisy movie.")] = False,
) -> None:
    """Write a sample for MATLAB, HDF5 or ParaView, or a model as ONNX.

    .mat and .h5 have the layout of Duke's fem tools. .vtkhdf has the mesh and the whole field.
    For .onnx, give a run's folder, compact or realistic, in place of STORE.
    """
    if output.suffix.lower() == ".onnx":
        from shearsim.train import export_onnx

        export_onnx(store, output)
    else:
        from shearsim.datasets import export

        export.export(store, output, sample, push, noisy)


@app.command()
def train(
    store: Store,
    run: Run,
    model: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="compact (default), paper, paper-patch, neidhardt, dswe-net, st3dcnn or hminet.",
        ),
    ] = None,
    level: Annotated[
        str | None,
        Option(
            "--input",
            metavar="ARRAY",
            help="st3dcnn: rf, rf_loupas, das_loupas or filtered. hminet: both, b_mode or hmi.",
        ),
    ] = None,
    folds: Annotated[
        int | None,
        Option(metavar="N", help="For hminet: cross-validate in N folds."),
    ] = None,
    epochs: Annotated[
        int | None, Option(metavar="N", help="Of each stage; by default, the model's own.")
    ] = None,
    settings: Annotated[
        Path | None, Option(metavar="FILE.toml", help="Changes to the widths, schedule and loss.")
    ] = None,
    mix: Annotated[
        list[str] | None, Option(metavar="STORE", help="Another store to train on; repeatable.")
    ] = None,
    start: Annotated[
        str | None,
        Option("--from", metavar="RUN", help="Fine-tune this run, compact, realistic or hminet."),
    ] = None,
    snr: Annotated[
        str | None,
        Option(metavar="DB", help="Noise level, LOW..HIGH or clean; by default, the store's."),
    ] = None,
    seed: Annotated[
        int | None, Option(metavar="S", help="Seed of the weights, the order and the noise.")
    ] = None,
    device: Device = "auto",
    processes: Annotated[
        int | None, Option(metavar="N", help="DDP processes; by default, one a GPU.")
    ] = None,
    precision: Annotated[str, Option(metavar="NAME", help="auto, float32 or bfloat16.")] = "auto",
    workers: Annotated[
        int | None, Option(metavar="N", help="Loader workers of each process.")
    ] = None,
) -> None:
    """Fit a model to a store, or resume a run.

    Under srun or torchrun, the tasks share each batch.
    """
    from shearsim.train import fit

    flags: dict[str, Any] = {"model": model and model.lower(), "snr_db": snr, "seed": seed}
    own = {
        "input": level and level.lower().replace("-", "_").replace("bmode", "b_mode"),
        "folds": folds,
    }
    if own := {key: value for key, value in own.items() if value is not None}:
        lesions = "folds" in own or own["input"] in ("both", "b_mode", "hmi")
        flags["hminet" if lesions or "hminet" in (flags["model"], start) else "st3dcnn"] = own
    fit(
        [store, *(mix or ())],
        run,
        settings,
        epochs=epochs,
        start=start,
        device=device,
        processes=processes,
        precision=precision,
        workers=workers,
        **{name: value for name, value in flags.items() if value is not None},
    )


@app.command()
def evaluate(
    run: Method,
    store: Store,
    snr: Snr = None,
    split: Split = "test",
    as_json: Json = False,
    output: Annotated[
        Path | None,
        Option("--output", "-o", metavar="FOLDER", help="By default, under RUN/evaluations."),
    ] = None,
    stretch: Stretch = False,
    device: Device = "auto",
) -> None:
    """Score a run or a built-in method: maps beside time of flight, or lesions' outlines.

    Writes scores.csv, with each phantom's scores, and report.html.
    """
    from shearsim.report import write_results
    from shearsim.train import evaluate

    evaluation = evaluate(run, store, split=split, snr_db=snr, stretch=stretch, device=device)
    print(json.dumps(evaluation.summary(), indent=1) if as_json else evaluation, flush=True)
    print(f"wrote {write_results(evaluation, output)} and scores.csv", file=sys.stderr)


@app.command()
def compare(
    store: Store,
    methods: Annotated[
        list[str] | None,
        Argument(metavar="[RUN]...", help="Runs to stand beside compact, time-of-flight and lpvi."),
    ] = None,
    snr: Annotated[
        list[str] | None, Option(metavar="DB", help="Repeatable; by default clean, 11 and 3.")
    ] = None,
    split: Split = "test",
    output: Annotated[
        Path, Option("--output", "-o", metavar="FOLDER", help="Where the two files go.")
    ] = Path("."),
    stretch: Stretch = False,
) -> None:
    """Build the results table: scores with intervals, paired differences, and costs.

    Differences are from the shipped model if it fits the store, or else from the first RUN.
    """
    from shearsim.report import write_comparison
    from shearsim.train import compare

    comparison = compare(store, methods or (), split=split, snr_db=snr, stretch=stretch)
    print(comparison, flush=True)
    print(f"wrote {write_comparison(comparison, output)} and comparison.csv", file=sys.stderr)


@app.command()
def predict(
    inputs: Annotated[
        list[str],
        Argument(metavar="INPUT...", help="A store, a movie's file, or a file for each push."),
    ],
    output: Annotated[Path, Option("--output", "-o", metavar="OUT.zarr", help="The maps.")],
    model: Annotated[
        str | None,
        Option(
            metavar="RUN",
            help="A run's folder, realistic, time-of-flight or lpvi; by default, compact.",
        ),
    ] = None,
    keys: Keys = None,
    acquisition: Acquisition = None,
    split: Annotated[
        str | None, Option(metavar="NAME", help="Of a store; by default, all.")
    ] = None,
    device: Device = "auto",
) -> None:
    """Turn movies into modulus maps and masks, and draw them in OUT.map.png."""
    from shearsim import pictures
    from shearsim.train import predict, prediction

    options: dict[str, Any] = {"acquisition": acquisition, "split": split, "device": device}
    maps = predict(inputs, output, model=model, **options, **_keys(keys))
    pictures.draw_maps(maps, picture := output.with_suffix(".map.png"))
    print(f"{prediction.summary(maps)}\nwrote {output} and {picture}")


@app.command()
def segment(
    output: Annotated[
        Path, Option("--output", "-o", metavar="FOLDER", help="For masks, overlays and measures.")
    ],
    source: Annotated[
        str | None, Argument(metavar="[INPUT]", help="A store, or a CSV table of lesions.")
    ] = None,
    b_mode: Annotated[Path | None, Option(metavar="FILE", help="B-mode, as displayed.")] = None,
    hmi: Annotated[
        list[Path] | None, Option(metavar="FILE", help="Harmonic motion images; repeatable.")
    ] = None,
    strain: Annotated[Path | None, Option(metavar="FILE", help="Axial strain.")] = None,
    mask: Annotated[Path | None, Option(metavar="FILE", help="A reference to score by.")] = None,
    depth_mm: Annotated[float | None, Option(metavar="MM", help="Of the images' window.")] = None,
    width_mm: Annotated[float | None, Option(metavar="MM", help="Of that window.")] = None,
    model: Annotated[
        str | None,
        Option(
            metavar="RUN", help="A run's folder, hminet or mrf; by default, hminet if it has hmi."
        ),
    ] = None,
    without: Annotated[
        str | None, Option(metavar="IMAGE", help="Leave out b_mode, hmi or strain.")
    ] = None,
    split: Annotated[str | None, Option(metavar="NAME", help="By default, all.")] = None,
    stretch: Stretch = False,
    saliency: Annotated[
        bool, Option("--saliency", help="Show what hminet's error rests on; it needs a mask.")
    ] = False,
    device: Device = "auto",
) -> None:
    """Outline lesions in B-mode with harmonic motion or strain, and measure them.

    Images are PNG, TIFF, .npy or .mat, and show one window.
    """
    from shearsim import segmenting
    from shearsim.datasets.cases import Files

    sizes = {"depth_mm": depth_mm, "width_mm": width_mm}
    files = Files(b_mode=b_mode, hmi=tuple(hmi or ()), strain=strain, mask=mask, **sizes)
    options: dict[str, Any] = {"model": model, "split": split, "stretch": stretch, "device": device}
    without = without and without.lower().replace("-", "_")
    print(segmenting.segment(source, files, output, without=without, saliency=saliency, **options))


@app.command("import")
def import_(
    source: Annotated[
        Path, Argument(metavar="SCANS", help="A CSV table of scans, a movie's file, or a folder.")
    ],
    store: Store,
    model: Annotated[
        str | None,
        Option(metavar="RUN", help="Resample to this run's grid; by default, compact's."),
    ] = None,
    own_grid: Annotated[
        bool, Option("--own-grid", help="Keep the first scan's grid and pushes.")
    ] = False,
    keys: Keys = None,
    acquisition: Acquisition = None,
    stretch: Stretch = False,
) -> None:
    """Make a store from your own movies, and a recipe that simulates their acquisition.

    A table with a b_mode column lists lesions' images, and makes a store for hminet.
    """
    from shearsim import api
    from shearsim.datasets import card
    from shearsim.datasets import store as stores

    options: dict[str, Any] = {"model": model, "own_grid": own_grid, "acquisition": acquisition}
    recipe = api.import_scans(source, store, stretch=stretch, **options, **_keys(keys))
    made = stores.Store.open(store)
    print(f"{store} has {card.split_counts(made)}; {made.labelled.sum()} with labels.")
    if recipe:
        print(f"{recipe} simulates the same acquisition.")


@app.command()
def liver(
    inputs: Annotated[
        list[str],
        Argument(
            metavar="INPUT...", help="A store, a CSV table, exams' files, or a folder of them."
        ),
    ],
    output: Annotated[
        Path, Option("--output", "-o", metavar="FOLDER", help="For parameters.csv and report.html.")
    ] = Path("liver-results"),
    threshold: Annotated[
        float, Option(metavar="PERCENT", help="From this fat fraction up, a liver is fatty.")
    ] = 5.0,
    tree_from: Annotated[
        str | None,
        Option(
            metavar="SOURCE", help="Fit the tree to this table or store, and apply it to INPUT."
        ),
    ] = None,
    as_json: Json = False,
) -> None:
    """Measure five liver parameters, and fit a tree from them to the fat fraction.

    Files with no fat_percent are only measured.
    """
    from shearsim import liver_report

    print(liver_report.run(inputs, output, threshold, tree_from, as_json))


def _keys(settings: list[str] | None) -> dict[str, Any]:
    from shearsim.base import InputError
    from shearsim.datasets.acquisition import Acquisition

    pairs = [setting.partition("=") for setting in settings or ()]
    for key, equals, _ in pairs:
        if not equals:
            raise InputError(f"--set {key}: write it as KEY=VALUE")
    given = Acquisition(**{key.strip().lower().replace("-", "_"): value for key, _, value in pairs})
    return given.model_dump(exclude_none=True)


@app.command(hidden=True)
def task(store: Store, count: int, index: int, tasks: int, workers: int) -> None:
    """One task of an array job. It needs only the store."""
    from shearsim.datasets import generate, launchers
    from shearsim.datasets import store as stores

    place = launchers.Place(index, tasks)
    print(generate.work(stores.Store.open(store), count, place, workers, progress=True))


@app.command(hidden=True)
def finish(store: Store) -> None:
    """The job that follows an array job."""
    from shearsim.datasets import card
    from shearsim.datasets import store as stores

    card.finish(stores.Folder(store))
    verify(store)


def main() -> None:
    try:
        app(prog_name="shearsim")
    except Exception as error:
        from shearsim.base import ShearsimError

        if isinstance(error, ModuleNotFoundError) and error.name in _TRAINING_LIBRARIES:
            sys.exit(
                f'error: {error.name} is missing; in shearsim\'s folder, pip install ".[train]"'
            )
        if not isinstance(error, ShearsimError | OSError):
            raise
        if isinstance(error, OSError) and error.filename:
            sys.exit(f"error: {error.filename}: {error.strerror}")
        sys.exit(f"error: {error}")
