"""One segmentation from many atlases, and how far to trust it or another tool's. It knows no files."""
