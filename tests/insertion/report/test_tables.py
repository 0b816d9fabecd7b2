"""A search for the fastest motion, in words and as a plot."""

import io

from PIL import Image

from mjx_insert.insertion.report.plots import plot_search
from mjx_insert.insertion.report.tables import search_lines
from mjx_insert.insertion.training.search import HorizonSearch, Try


def test_a_search_over_cycles_is_told_in_whole_cycles():
    tries = (Try(60, 1, 1, 0.2, 0.4, [], 50), Try(60, 1, 1, 0.2, 0.4, ["it was late"], 45))
    search = HorizonSearch(10, 800, tries, release_steps=10)
    fastest, throughput, _, stopped = search_lines(search)
    assert "60 steps to insert and 50 to return" in fastest
    assert throughput.startswith("A cycle takes 1.2 s.")
    assert throughput.endswith("46.2 bottles per minute.")
    assert stopped.endswith("45 to return (1150 ms): it was late.")
    Image.open(io.BytesIO(plot_search(search))).verify()
