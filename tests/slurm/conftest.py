import getpass
import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.helpers import wait_for

CONFIGURATION = """
ClusterName=tests
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
SlurmUser={user}
SlurmdUser={user}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
AuthInfo=socket={home}/munge.sock,cred_expire=5
StateSaveLocation={home}/state
SlurmdSpoolDir={home}/spool
SlurmctldPidFile={home}/slurmctld.pid
SlurmdPidFile={home}/slurmd.pid
SlurmctldLogFile={home}/slurmctld.log
SlurmdLogFile={home}/slurmd.log
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1
MaxArraySize=11
NodeName=n1 NodeHostname={host} NodeAddr=127.0.0.1 CPUs=16 RealMemory=16000
PartitionName=ci Nodes=n1 Default=YES
"""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@pytest.fixture(scope="package")
def slurm():
    """A Slurm of our own on loopback. Yields a function that runs one of its commands."""
    search = f"{os.environ['PATH']}:/usr/sbin"
    daemons = {name: shutil.which(name, path=search) for name in ("munged", "slurmctld", "slurmd")}
    if not all(daemons.values()) or not shutil.which("sbatch") or os.geteuid():
        pytest.skip(
            "Slurm is not installed (munge, slurmctld, slurmd, slurm-client), or we are not root"
        )

    def command(*words):
        return subprocess.run(words, capture_output=True, text=True, check=True).stdout

    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        home = Path(folder)
        home.chmod(0o755)  # munged refuses a socket under a private folder.
        (home / "key").touch(0o600)
        (home / "key").write_bytes(os.urandom(128))
        host, ports = socket.gethostname().split(".")[0], (free_port(), free_port())
        settings = CONFIGURATION.format(host=host, ports=ports, user=getpass.getuser(), home=home)
        (home / "slurm.conf").write_text(settings)
        patch.setenv("SLURM_CONF", str(home / "slurm.conf"))
        files = {
            "socket": "munge.sock",
            "key-file": "key",
            "pid-file": "munge.pid",
            "seed-file": "seed",
        }
        munge = [
            daemons["munged"],
            "-F",
            *(f"--{flag}={home / name}" for flag, name in files.items()),
        ]
        running = [subprocess.Popen(munge, stderr=subprocess.DEVNULL)]
        try:
            wait_for((home / "munge.sock").exists, 10)
            for daemon in [daemons["slurmctld"], "-D"], [daemons["slurmd"], "-D", "-N", "n1"]:
                running.append(subprocess.Popen(daemon, stderr=subprocess.DEVNULL))
            wait_for(lambda: "idle" in command("sinfo", "-h"), 30)
            yield command
            command("scancel", "--partition=ci")
        finally:
            for daemon in reversed(running):
                daemon.terminate()
                daemon.wait(30)
