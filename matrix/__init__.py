"""The version matrix: runs tests on the oldest supported libraries, and on other Pythons."""
