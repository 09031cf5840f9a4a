replicas: 1  # of each placement
placements: []
