extends: erm-aug
name: erm-aug-batch-8
schedule: {batch_size: 8}
