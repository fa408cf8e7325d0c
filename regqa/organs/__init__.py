"""Organ boxes from a regression forest."""
