"""What surrounds a hang on the host, gathered without stopping the process."""

from hangscope._live.evidence.environment import read_environment
from hangscope._live.evidence.gpus import query_gpus
from hangscope._live.evidence.items import gather, gather_ras, look_for_ras

__all__ = ["gather", "gather_ras", "look_for_ras", "query_gpus", "read_environment"]
