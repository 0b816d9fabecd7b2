"""The MJX engine, with a file for each stage of `mj_step` that differs from MJX's own."""
