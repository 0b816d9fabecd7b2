"""What the reports of all three products share: the page, tables, plots and the renderer.

Each product's own report, with its template and its scenes, lies beside that product.
"""
