from mjx_insert.insertion.flax_controller import *
