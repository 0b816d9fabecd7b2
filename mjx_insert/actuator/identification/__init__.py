"""System identification by least squares, which gives the model that training starts from."""
