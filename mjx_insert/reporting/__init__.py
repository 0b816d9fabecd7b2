"""The pages, plots and renderer that the reports of all three products share."""
