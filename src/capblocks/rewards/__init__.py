"""Rewards for self-critical training. Import them from :mod:`capblocks`."""
