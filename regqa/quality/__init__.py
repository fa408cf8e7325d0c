"""Dice without ground truth: loops, solvers, calibration and label fusion."""
