extends: frozen
name: no-saliency-loss
losses: {saliency: 0}
