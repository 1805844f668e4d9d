"""Grids: the in-process one, and the wrappers that turn a few hosts into a federation."""
