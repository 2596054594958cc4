name: frozen-images-only
drawings: 0
