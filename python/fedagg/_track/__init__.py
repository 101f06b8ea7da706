"""The parts of `python -m fedagg.track`."""
