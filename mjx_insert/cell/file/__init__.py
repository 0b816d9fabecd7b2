"""The cell file: its keys in millimetres and degrees, and how it is read and validated."""
