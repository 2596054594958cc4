"""Score the maps of a set against marks that are taken as the truth."""
