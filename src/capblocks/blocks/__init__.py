"""The building blocks, one module a file. Import them from :mod:`capblocks`."""
