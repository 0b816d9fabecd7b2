"""The MJX engine, with a module for each stage of `mj_step` that corrects or extends MJX's."""
