extends: paper
name: paper-batch-8
schedule: {batch_size: 8}
