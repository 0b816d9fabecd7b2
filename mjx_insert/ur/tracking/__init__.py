"""Conveyor tracking: the belt and its sockets, from an encoder and a camera."""
