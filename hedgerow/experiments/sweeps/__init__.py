"""Many runs from one file: the grid, its cells, and the workers that run them on Ray."""
