"""The kinds of DETR in transformers. Its runner reads this too, and so must import no head."""

from typing import Literal, NamedTuple


class Architecture(NamedTuple):
    activation: Literal["softmax", "sigmoid"]
    uses_mask: bool = True  # to place its boxes, if it is given a mask of the padding
    max_boxes: int | None = None  # that its post-processing keeps, if not one for each query


# By transformers' names.
ARCHITECTURES = {
    "DetrForObjectDetection": Architecture("softmax"),
    "TableTransformerForObjectDetection": Architecture("softmax"),
    "YolosForObjectDetection": Architecture("softmax", uses_mask=False),
    "ConditionalDetrForObjectDetection": Architecture("sigmoid", max_boxes=100),
    "DeformableDetrForObjectDetection": Architecture("sigmoid", max_boxes=100),
    "LwDetrForObjectDetection": Architecture("sigmoid", max_boxes=100),
    "DabDetrForObjectDetection": Architecture("sigmoid"),
    "RfDetrForObjectDetection": Architecture("sigmoid"),
    "RTDetrForObjectDetection": Architecture("sigmoid", uses_mask=False),
    "RTDetrV2ForObjectDetection": Architecture("sigmoid", uses_mask=False),
    "DFineForObjectDetection": Architecture("sigmoid", uses_mask=False),
    "Deimv2ForObjectDetection": Architecture("sigmoid", uses_mask=False),
}
