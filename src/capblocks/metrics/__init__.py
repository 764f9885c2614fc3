"""Caption metrics, equal to the COCO evaluation's."""
