"""What runs in the parent: starts confined children, and judges what they report."""
