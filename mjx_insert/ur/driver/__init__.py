"""The driver, which runs a controller on a Universal Robot."""
