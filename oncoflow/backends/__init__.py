"""The two back ends that run a pipeline: local and Kubeflow. Each has a `Tuner` and a `Deployer`."""
