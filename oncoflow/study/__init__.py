"""A study is one YAML file that defines a run. It is validated whole, before any work."""
