from mjx_insert.insertion.attempt import *
