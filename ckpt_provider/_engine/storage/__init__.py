"""Verify that files are in S3 with the same content, without downloading them."""
