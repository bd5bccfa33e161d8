"""A study is one YAML file that defines a run. It is validated in full before any work starts."""
