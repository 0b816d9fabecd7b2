"""The MJX engine, with a file for each stage of `mj_step` in which MJX's own is not enough."""
