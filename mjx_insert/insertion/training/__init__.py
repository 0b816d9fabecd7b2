"""Training a cell's controller, and searching for its fastest motion.

`train` runs the training, in a `run_folder`, with extra `rounds` if it misses its cell, and
`envelope` measures the guard's ranges at the end. `fastest` trains at ever shorter horizons, and
keeps its record as a `search`.
"""
