"""Every way of running a captioner. Import them from :mod:`capblocks`."""
