"""Training losses. Import them from :mod:`capblocks`."""
