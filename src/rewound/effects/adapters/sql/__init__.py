"""SQL databases: what all drivers share, a package for each driver, and the ORMs' pools."""
