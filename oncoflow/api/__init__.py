"""The Python API. `oncoflow` itself exports its documented names, and the CLI is a thin layer over it."""
