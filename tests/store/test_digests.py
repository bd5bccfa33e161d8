import pytest

from oncoflow.digests import code_digest


def test_a_pattern_that_matches_no_source_file_fails():
    assert code_digest("digests.py") != code_digest("digests.py", "errors.py")
    with pytest.raises(ValueError, match="moved"):
        code_digest("digests.py", "moved.py")
