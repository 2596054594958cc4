extends: paper-drawings
name: paper-drawings-batch-8
schedule: {batch_size: 8}
