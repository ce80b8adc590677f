"""Pages: each is one file that holds its own styles, scripts and data, and asks the network for nothing."""
