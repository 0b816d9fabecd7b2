from mjx_insert.insertion.training import *
