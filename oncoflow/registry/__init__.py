"""Model versions, and the decisions that make one of them a study's champion."""

from oncoflow.registry.lookup import find_bundle, find_version, is_study_name, rejection_notice
from oncoflow.registry.records import PIPELINE, Decision, Version, active_promotions
from oncoflow.registry.registry import Registry

__all__ = [
    "PIPELINE",
    "Decision",
    "Registry",
    "Version",
    "active_promotions",
    "find_bundle",
    "find_version",
    "is_study_name",
    "rejection_notice",
]
