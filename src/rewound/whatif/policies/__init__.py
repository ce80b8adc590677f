"""The policies to compare: read from files, edited into candidates, and swept over ranges."""
