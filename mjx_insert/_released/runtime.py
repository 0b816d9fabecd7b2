from mjx_insert.control.controller import *
from mjx_insert.control.loading import *
