"""The two containers of an InferenceService's pod. Each fetches the bundle itself.

ONCOFLOW_STORE=... python -m oncoflow.serving.pod predictor|explainer BUNDLE_ADDRESS
"""

import os
import signal
import sys

from oncoflow.backends.kubeflow.environment import adopt_pod_settings
from oncoflow.errors import OncoflowError, user_errors
from oncoflow.registry import find_bundle
from oncoflow.serving.limits import Limits
from oncoflow.serving.listen import listen
from oncoflow.serving.supervisor import supervised_explainer
from oncoflow.store import open_store


def predictor(bundle: str, store: str, explainer_port: int) -> None:
    """Run the predictor container. The port opens only once the model is loaded."""
    from oncoflow.bundle.model import BundleModel
    from oncoflow.serving.predictor import predictor_app
    from oncoflow.serving.server import run_app

    limits, model = Limits.from_environment(), BundleModel(find_bundle(bundle, store))
    listener, token = listen(os.environ.get("ONCOFLOW_HOST", "0.0.0.0"), int(os.environ.get("ONCOFLOW_PORT", 8080)))
    with predictor_app(model, open_store(store), token, limits, (explainer_port, token)) as app:
        run_app(app, listener)


def explainer(bundle: str, store: str, port: int) -> None:
    """Run the explainer container. It outlives any crashed explainer, since an exit would make the pod unready."""
    listener, token = listen("127.0.0.1", port)
    with supervised_explainer(bundle, store, listener, token or ""):
        signal.pause()


def main(arguments: list[str]) -> None:
    """Run the role that the command line names."""
    roles = {"predictor": predictor, "explainer": explainer}
    if len(arguments) != 2 or arguments[0] not in roles or "ONCOFLOW_STORE" not in os.environ:
        sys.exit(__doc__)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))  # Process 1 ignores a signal that has no handler.
    try:
        with user_errors():
            adopt_pod_settings()
            roles[arguments[0]](
                arguments[1], os.environ["ONCOFLOW_STORE"], int(os.environ.get("ONCOFLOW_EXPLAINER_PORT", 8085))
            )
    except OncoflowError as error:
        sys.exit(f"The {arguments[0]} cannot start: {error}")


if __name__ == "__main__":
    main(sys.argv[1:])
