"""The largest input that is taken. Each is well above what users bring, and is checked before the work."""

VOXELS = 2_000_000_000  # in an image
FRAMES = 1_000_000  # in a DICOM file
DRAWN_VOXELS = 10 * VOXELS  # in all frames of a DICOM segmentation, where each segment has its own
LABELS = 2_000  # in a cohort
ORGANS = 200  # in a forest
SCANS = 100_000
PAIRS = 20_000_000
LOOP_VALUES = 1_000_000_000  # loops times labels
ID_BYTES = 200  # leaves room for suffixes in a file's name
TABLE_BYTES = 1 << 30
ARCHIVE_BYTES = 32 << 30  # unpacked
