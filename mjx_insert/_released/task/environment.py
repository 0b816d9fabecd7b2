from mjx_insert.insertion.environment import *

State = EnvironmentState
