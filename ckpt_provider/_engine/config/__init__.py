"""Read what users write: arguments, numbers, durations, sizes and YAML files."""
