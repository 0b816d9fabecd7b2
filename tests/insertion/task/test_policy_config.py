"""The parts of a controller that follow from its cell."""

from mjx_insert.controller.policy import memory_size
from mjx_insert.insertion.task.policy_config import make_config
from tests.support import changed, variant


def test_only_cells_that_need_a_memory_get_one(cell, line):
    def size(each):
        return memory_size(make_config(variant(each)))

    assert size(cell) == 0
    assert size(changed(line, imperfections={"delay_steps": 3})) == size(line) + 12
