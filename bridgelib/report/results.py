"""The files through which training and evaluation speak to the report."""

from bridgelib.core.formats import Format

CURVE = Format("loss curve", 1)
CAPTION_RESULTS = Format("caption results", 1)
CLASS_RESULTS = Format("class results", 1)
