"""Starts a task on each node of a job, through Slurm, ssh or Kubernetes, and gathers their snapshots."""
