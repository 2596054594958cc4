"""`mark`: a local page on which a person marks parts, sees the maps that follow, and corrects them."""
