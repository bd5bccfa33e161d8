extends: bone-xray
name: paper-hog-svm
description: Hand-made features of bone X-rays into a linear SVM and a forest, each with and without HOG.

# The paper's own images are not published. It gives no working size, and no kernel for sharpening.
# Edge detection only finds the crop's bounding box; the features come from the filtered grey image inside it.
preprocess: {size: 256, grey: true, filters: [median, sharpen], crop: contour, contour_edges: canny}
oversample: {method: none}

# Its HOG "window size" of 3 is read as 3 × 3 windows over the image, each with 6 bins.
candidates:
  svm-hog: {family: hand-made, classifier: svm, features: &all [glcm, moments, entropy, hough, hog]}
  svm: {family: hand-made, classifier: svm, features: &texture [glcm, moments, entropy, hough]}
  forest-hog: {family: hand-made, classifier: forest, trees: 100, features: *all}
  forest: {family: hand-made, classifier: forest, trees: 100, features: *texture}
