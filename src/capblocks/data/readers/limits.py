"""The largest inputs that the readers accept. Anything past these is almost always a mistake."""

# Paragraph-length descriptions stay under a few thousand characters.
MAX_CAPTION_CHARACTERS = 10_000

# Detectors give up to 900 regions; a 64 × 64 grid has 4,096.
MAX_REGIONS = 4_096

# Above a 150-megapixel camera, and below the size at which Pillow itself refuses.
MAX_PHOTO_PIXELS = 160_000_000
