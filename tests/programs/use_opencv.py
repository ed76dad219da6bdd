import hashlib

import cv2
import numpy as np

assert cv2.ocl.useOpenCL()
image = cv2.UMat(np.random.default_rng(1).integers(0, 255, (128, 128, 3), dtype=np.uint8))
blurred = cv2.GaussianBlur(cv2.cvtColor(image, cv2.COLOR_BGR2GRAY), (5, 5), 1.0)
print(hashlib.sha256(blurred.get()).hexdigest())
