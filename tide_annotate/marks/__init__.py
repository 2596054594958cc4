"""Marks that people made on pictures, from COCO and LabelMe files."""
