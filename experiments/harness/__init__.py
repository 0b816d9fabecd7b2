"""Tools that the long experiments share: resumable jobs, and Markdown tables for the docs."""
