"""Archives, in S3 or in a folder, and verifying that they hold copies of files."""
