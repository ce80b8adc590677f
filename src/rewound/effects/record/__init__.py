"""What runs in production: captures invocations and writes them to files."""
