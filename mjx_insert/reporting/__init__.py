"""What all reports share: the HTML page, tables, plots and the renderer.

The reports of insertion, actuators and co-design are in those packages, with their own templates
and scenes.
"""
