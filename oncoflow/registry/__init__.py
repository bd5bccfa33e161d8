"""Model versions, and the promotion decisions that make one of them the champion, which is the one that is served."""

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
