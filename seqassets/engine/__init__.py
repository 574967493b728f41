"""Planning and building: it reads sources, runs stages and publishes versions."""
