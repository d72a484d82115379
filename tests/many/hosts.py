"""Hosts on one loopback network, each with processes of its own and Debian's sshd."""

import getpass
import os
import shutil
import subprocess

from many.cluster import daemon
from many.sandbox import Sandbox
from watch.jobs import job_variables

PORTS = {"north": 2201, "south": 2202}
SERVER = """
ListenAddress 127.0.0.1
HostKey {folder}/key
AuthorizedKeysFile {folder}/key.pub
PidFile none
StrictModes no
PasswordAuthentication no
KbdInteractiveAuthentication no
Banner {folder}/banner
SetEnv {variables}
"""
# As users have them: aliases, a shared connection, and a terminal and a command for their own logins.
CLIENT = """
Host north twin
  Port 2201
Host south
  Port 2202
  RequestTTY force
  RemoteCommand tmux attach
Host lost
  Port 2203
Host *
  HostName 127.0.0.1
  User {user}
  IdentityFile {folder}/key
  IdentitiesOnly yes
  IdentityAgent none
  HostKeyAlias test
  UserKnownHostsFile {folder}/known_hosts
  ControlMaster auto
  ControlPath {folder}/%n
  ControlPersist 60
"""


def start_hosts(bench, stand_ins):
    """Returns the machine that logs in, and the hosts by name."""
    folder = bench.folder
    for name in ("bin", "tmp"):
        (folder / name).mkdir()
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / "key"], check=True)
    (folder / "known_hosts").write_text(f"test {(folder / 'key.pub').read_text()}")
    (folder / "banner").write_text("Authorised use only\n")
    variables = job_variables(stand_ins, folder) | {
        "TMPDIR": folder / "tmp",
        "XDG_CACHE_HOME": os.environ["XDG_CACHE_HOME"],
    }
    settings = " ".join(f'"{name}={value}"' for name, value in variables.items())
    (folder / "sshd_config").write_text(SERVER.format(folder=folder, variables=settings))
    (folder / "ssh_config").write_text(CLIENT.format(folder=folder, user=getpass.getuser()))
    # ssh finds its configuration through /etc/passwd, whatever HOME says.
    (folder / "bin/ssh").write_text(f'#!/bin/sh\nexec {shutil.which("ssh")} -F {folder}/ssh_config "$@"\n')
    (folder / "bin/ssh").chmod(0o755)
    bench.variables["PATH"] = f"{folder / 'bin'}:{bench.variables['PATH']}"
    login = Sandbox(bench)
    hosts = {name: Sandbox(bench, name, beside=login) for name in PORTS}
    for name, host in hosts.items():
        if os.getuid() == 0:  # root's sshd needs this folder, which its service would make
            host.run("sh", "-c", "mount -t tmpfs -o mode=755 run /run && mkdir /run/sshd")
        host.start(daemon("sshd"), "-De", "-f", folder / "sshd_config", "-p", PORTS[name]).expect("Server listening")
    return login, hosts
