"""Runs on the MosaicML platform. Only ``sdk`` needs the extra ``mcli``."""
