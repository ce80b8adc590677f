"""Reports on recordings and their replay."""
