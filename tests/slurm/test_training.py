import json
import re
import subprocess
from importlib import resources

from tests.helpers import wait_for

TEMPLATE = resources.files("shearsim.slurm") / "train.sbatch"


def test_the_training_template_shares_a_run_between_its_tasks(slurm, undisturbed, tiny, tmp_path):
    # This cluster has no GPU to ask for. Lightning would refuse tasks that are not counted by node.
    lines = TEMPLATE.read_text().splitlines(keepends=True)
    script, log, run = tmp_path / "train.sbatch", tmp_path / "log", tmp_path / "my run"
    script.write_text("".join(line for line in lines if not re.match("#SBATCH .*-per-node", line)))
    site = "--ntasks=2", "--cpus-per-task=1", "--mem=4G", f"--output={log}"
    job = undisturbed, run, "--settings", tiny, "--epochs", 1, "--device", "cpu"
    subprocess.run(["sbatch", *site, script, *map(str, job)], check=True, capture_output=True)
    wait_for(lambda: not slurm("squeue", "-h"), 200)
    assert log.read_text().count("training paper on 2 × 1 cores") == 1
    assert log.read_text().count("is trained") == 1
    assert json.loads((run / "run.json").read_text())["settings"]["denoiser"]["epochs"] == 1
