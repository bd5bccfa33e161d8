"""The two places where a pipeline runs: this machine and Kubeflow. Each has a `Tuner` and a `Deployer`."""
