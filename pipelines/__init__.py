"""The KFP pipelines and their runners."""
