"""Draw docs/images/answer.png from the demo surveys: python scripts/make_readme_picture.py"""

from pathlib import Path

from PIL import Image

import keyless as kl

PICTURE = Path(__file__).parents[1] / "docs" / "images" / "answer.png"

model = kl.fit(kl.demo_tables(), population="earnings")
model.mean("wage", by=["insured", "smoker"]).plot(PICTURE)
# A palette keeps the file small.
Image.open(PICTURE).convert("RGB").quantize(128).save(PICTURE, optimize=True)
