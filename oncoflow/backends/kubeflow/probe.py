"""The script that `oncoflow doctor` runs in a pod, to check its code version and what its credentials may do.

python -m oncoflow.backends.kubeflow.probe steps|serving STORE TAG
"""

import sys
from collections.abc import Callable
from contextlib import suppress

from oncoflow.audit.predictions import image_key
from oncoflow.backends.kubeflow.environment import adopt_pod_settings
from oncoflow.code_version import code_version
from oncoflow.errors import Denied, OncoflowError, Unavailable
from oncoflow.store import Store, open_store

# A network plugin takes a few seconds to admit a new pod.
_ATTEMPTS = 6


def check_steps(store: Store) -> None:
    """Steps must be able to list, write and read the store, and to delete from its cache."""
    store.check()
    image_key(store)  # This reads or creates the key with which the prediction log hashes images.


def check_serving(store: Store) -> None:
    """Served pods must be able to read the prediction log's key, and no patient data."""
    forbidden: dict[str, Callable[[], object]] = {
        "read images": lambda: store.read(f"images/{'0' * 64}"),
        "list images": lambda: store.names("images"),
        "read the pseudonym key": lambda: store.read("secrets/pseudonym.key"),
        "read the registry": lambda: store.read("models/doctor"),
        "write outside the prediction log": lambda: store.create("work/checks/serving", b""),
    }
    allowed = []
    for action, attempt in forbidden.items():
        with suppress(Denied):
            attempt()
            allowed.append(action)
    if allowed:
        raise OncoflowError(
            f"Served pods may {', '.join(allowed)}. Give them only the rights in manifests/policies/serving.json."
        )
    image_key(store)


def main(role: str, store: str, expected_tag: str) -> None:
    """Check this pod's code and credentials."""
    if code_version() != expected_tag:
        sys.exit(f"The image holds the code {code_version()}, and this is {expected_tag}. Run `make images`.")
    adopt_pod_settings()
    for attempts_left in reversed(range(_ATTEMPTS)):
        try:
            return {"steps": check_steps, "serving": check_serving}[role](open_store(store))
        except OncoflowError as error:
            if not (attempts_left and isinstance(error, Unavailable)):
                sys.exit(str(error))


if __name__ == "__main__":
    main(*sys.argv[1:])
