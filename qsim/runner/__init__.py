"""Run a study: on this machine, in shards, or through Slurm."""
