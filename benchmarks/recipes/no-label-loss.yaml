extends: frozen
name: no-label-loss
losses: {label: 0}
