"""Every stored format: its keys, its version, how it is written, and how a folder resumes."""
