"""The rivals in a cell with a tray: a waypoint program and Ruckig, tuned and scored."""
