import numpy as np
import pytest
import torch
from captum.attr import LayerGradCam

from benchmarks.peers.eager import eager_network
from oncoflow.bundle.model import BundleModel
from oncoflow.bundle.prediction import calibrated_probabilities
from oncoflow.data.sources.phantoms import draw_phantom
from oncoflow.explain import measures
from oncoflow.explain.explainable import blurred
from oncoflow.explain.explainer import Explainer, method_function

PICTURE, MASK = draw_phantom("malignant", np.random.default_rng(4))


@pytest.fixture(scope="module")
def explainer(run):
    return Explainer(BundleModel(run.model))


def test_gradcam_is_captums_on_the_whole_torch_networks(explainer):
    assessment, expected = explainer.model.assess(PICTURE), 0
    for stage, output in zip(explainer.model.stages, assessment.forward.stages, strict=True):
        network, shown = (
            eager_network(stage.folder, stage.architecture, 3),
            output.roi.crop(assessment.image, stage.architecture.size),
        )
        whole = LayerGradCam(lambda images, network=network: network(images).logits, network.heads.gradcam_layer)
        cells = whole.attribute(torch.tensor(shown[None]).float(), target=1)[0, 0].detach().numpy()
        expected += output.roi.to_density(cells, len(assessment.image))
    np.testing.assert_allclose(
        method_function("gradcam")(explainer.explainable, assessment, 1),
        expected.clip(min=0) / expected.max(),
        atol=0.03 if explainer.model.manifest.allows_bfloat16 else 1e-3,
    )


def test_shap_adds_up_to_the_change_in_probability(explainer):
    model, assessment = explainer.model, explainer.model.assess(PICTURE[:, 10:-20])
    absent = calibrated_probabilities(
        model.forward(blurred(assessment.image), assessment.forward).logits, model.manifest.calibration
    )
    explanation = explainer.explain(PICTURE[:, 10:-20], "shap", "malignant")
    assert explanation.map.sum() == pytest.approx(assessment.probabilities[1] - absent[1], abs=0.02)


@pytest.mark.parametrize("method", ["gradcam", "shap", "lime"])
def test_maps_repeat_find_the_lesion_and_depend_on_class_and_weights(explainer, method):
    saliency, again = (explainer.explain(PICTURE, method, "malignant").map for _ in range(2))
    np.testing.assert_array_equal(saliency, again)
    assert saliency[MASK > 0].mean() > 2 * saliency[MASK == 0].mean()
    assert not np.allclose(saliency, explainer.explain(PICTURE, method, "normal").map)
    assessment, attribute = explainer.model.assess(PICTURE), method_function(method)
    assert not np.allclose(
        attribute(explainer.explainable, assessment, 1), attribute(explainer.explainable.randomised(0), assessment, 1)
    )


def test_a_refused_image_has_no_map(explainer):
    explanation = explainer.explain(np.zeros_like(PICTURE), "gradcam")
    assert (explanation.prediction.status, explanation.map, explanation.overlay) == ("refused", None, None)


def test_curves_reward_a_map_of_what_the_model_uses():
    image = np.zeros((40, 40, 3), np.uint8)
    image[4:10, 4:10] = 255
    right = image[..., 0].astype(np.float32)

    def areas(values):
        return [
            measures.area(curve)
            for curve in measures.deletion_and_insertion(image, values, lambda x: x[4:10, 4:10].mean() / 255)
        ]

    assert areas(right)[0] < areas(-right)[0]
    assert areas(right)[1] > areas(-right)[1]
    assert measures.peak_in_lesion(right, right > 0)
    assert not measures.peak_in_lesion(0 * right, right >= 0)
    assert not measures.centre_in_lesion(right > 0)
