"""DICOM: scans, structure sets and segmentations. Points are in LPS millimetres here, as in the files."""
