"""Training a cell's controller, and searching for its fastest motion.

`train` runs the training and writes a `run_folder`. `rounds` extends a training that fails the
cell's tolerances, and `envelope` measures the guard's ranges at the end. `fastest` trains at ever
shorter horizons, and `search` holds the record of its tries.
"""
