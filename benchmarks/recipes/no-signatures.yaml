extends: frozen
name: no-signatures
decision: {concepts: 0}
