"""What surrounds a hang on the host, gathered without stopping the process."""

from hangscope._live.evidence.environment import read_environment
from hangscope._live.evidence.gpus import query_gpus
from hangscope._live.evidence.items import gather

__all__ = ["gather", "query_gpus", "read_environment"]
