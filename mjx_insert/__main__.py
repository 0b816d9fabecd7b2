"""`python -m mjx_insert`, the same as `mjx-insert`."""

from mjx_insert.cli import main

main()
