"""Debian's slurmctld, two slurmd and munged, in a sandbox."""

import getpass
import os
import shutil

from watch.jobs import until

NODES = ("north", "south")
CONFIGURATION = """
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmUser={user}
SlurmdUser={user}
AuthInfo=socket={folder}/munge
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/%n
SlurmctldPidFile={folder}/controller.pid
SlurmdPidFile={folder}/%n.pid
SlurmctldLogFile={folder}/controller.log
SlurmdLogFile={folder}/%n.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
MailProg=/bin/true
NodeName=north NodeHostname=localhost NodeAddr=127.0.0.1 Port=17001 CPUs=32
NodeName=south NodeHostname=localhost NodeAddr=127.0.0.1 Port=17002 CPUs=32
PartitionName=all Nodes=north,south Default=YES State=UP
"""


def daemon(name):
    path = shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin")
    assert path, f"{name} is missing: run scripts/install_system_packages"
    return path


def start_cluster(sandbox):
    folder = sandbox.bench.folder
    (folder / "slurm.conf").write_text(CONFIGURATION.format(user=getpass.getuser(), folder=folder))
    (folder / "munge.key").write_bytes(os.urandom(128))
    (folder / "munge.key").chmod(0o600)
    sandbox.bench.variables["SLURM_CONF"] = str(folder / "slurm.conf")
    with (folder / "daemons.log").open("a") as log:
        streams = {"stdout": log, "stderr": log}
        files = [f"--{name}-file={folder}/munge.{name}" for name in ("key", "pid", "seed", "log")]
        sandbox.start(daemon("munged"), "--foreground", "--force", f"--socket={folder}/munge", *files, streams=streams)
        until((folder / "munge").exists)
        sandbox.start(daemon("slurmctld"), "-D", streams=streams)
        until(lambda: "Running as primary" in (folder / "daemons.log").read_text())
        for node in NODES:
            sandbox.start(daemon("slurmd"), "-D", "-N", node, streams=streams)
    until(lambda: sandbox.run("sinfo", "--noheader", "--format=%D %t")[0] == "2 idle\n")
