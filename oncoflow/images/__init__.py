"""The one decoder and the one preprocessing that training, the CLI and the server share."""
