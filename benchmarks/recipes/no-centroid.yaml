extends: frozen
name: no-centroid
decision: {centroid: 0}
