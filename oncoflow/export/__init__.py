"""Converting trained networks into the files of a servable model (a bundle), with parity checks."""
