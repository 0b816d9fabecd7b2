from mjx_insert.control.guard import *
