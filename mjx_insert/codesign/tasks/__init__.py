"""The built-in co-design tasks, and the loading of any task by its name or its file."""
