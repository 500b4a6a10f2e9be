import sys

import numpy as np
from PIL import Image, ImageDraw
from rapidocr import RapidOCR

page = Image.new("RGB", (480, 160), "white")
ImageDraw.Draw(page).text((20, 20), "Virtual function\nQueue pair 42", "black", font_size=44)
result = RapidOCR(params={"Det.limit_side_len": 160})(page)
assert result.txts == ("Virtual function", "Queue pair 42"), result.txts
np.savez(sys.argv[2], boxes=result.boxes, scores=result.scores)
