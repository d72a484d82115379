"""The ways in which a simulated NCCL job is stopped. Each writes its cores and returns the right answer."""

from stage.gpus import GPUS
from stage.simulator.machine import Machine

from real.nccl_cluster import Cluster
from real.running import run_together, run_until_hung, write_core


def lone_rank(job, rank, expected_waits, path, skip=()):
    """One rank runs, and no other does."""
    cluster = Cluster(job)
    machine = cluster.machine(rank)
    run_until_hung(machine)
    waits = cluster.waits(machine, rank)
    assert waits == expected_waits, waits
    write_core(machine, path, skip)
    waits = [dict(zip(("channel", "peer", "direction"), wait, strict=True)) for wait in waits]
    details = {"collective": job.collective, "protocol": job.protocol, "rank": rank, "waits": waits}
    truth = f"Rank {rank} of an NCCL {job.version} {job.collective} waits for peers that never launched it."
    return {"causes": ["external-wait"], "healthy": False, "truth": truth, "nccl": details}


def whole_ring(job, absent, path):
    """A folder with every rank's core. All but `absent` run, against each other, until none can move."""
    cluster = Cluster(job)
    machines = {rank: cluster.machine(rank) for rank in job.ring}
    waiters = {rank: machine for rank, machine in machines.items() if rank != absent}
    run_together(waiters.values())
    awaited = {peer for rank, machine in waiters.items() for _, peer, _ in cluster.waits(machine, rank)}
    assert awaited - set(waiters) == {absent}, awaited
    idle = Machine(GPUS[job.sm], [cluster.module], [], machines[absent].memory.allocations, patience=1)
    for position, rank in enumerate(job.ring):
        write_core(waiters.get(rank, idle), path / f"process-{4100 + position}")  # a core's name does not give its rank
    run_together(machines.values())
    assert not any(machine.ctas for machine in machines.values()), "the absent rank's arrival did not end the hang"
    return {"suspects": [absent], "truth": f"Rank {absent} never launched the collective, and the others wait for it."}


def healthy_rank(job, rank, path):
    """The rank stands in its wait, and what it waits for has just arrived."""
    cluster = Cluster(job)
    machines = {each: cluster.machine(each) for each in job.ring}
    run_until_hung(machines[rank])
    run_together([machine for each, machine in machines.items() if each != rank])
    write_core(machines[rank], path)
    run_together(machines.values())
    assert not any(machine.ctas for machine in machines.values()), "the job is not healthy"
    return {"causes": [], "healthy": True, "truth": f"Rank {rank}'s peers have answered, and the job runs to its end."}
