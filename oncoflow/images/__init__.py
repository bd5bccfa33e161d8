"""Image decoding and preprocessing, shared by training, the CLI and the server."""
