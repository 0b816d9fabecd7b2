from mjx_insert.insertion.losses import *
