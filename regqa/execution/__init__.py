"""Workers, shards, progress and Slurm. Nothing here knows of scans."""
