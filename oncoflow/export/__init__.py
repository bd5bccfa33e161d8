"""Converting trained networks into the files of a bundle, with parity checks."""
