from mjx_insert.insertion.fastest import *
