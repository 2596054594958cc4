extends: frozen
name: no-concept-loss
losses: {concept: 0}
