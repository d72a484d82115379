from watch.fixtures import bench, stand_ins  # noqa: F401
