"""The MuJoCo models of a cell: the arm, the socket, its neighbours, the belt and obstacles."""
