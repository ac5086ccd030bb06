"""Each method's networks: their initialization, stages and exported files."""
