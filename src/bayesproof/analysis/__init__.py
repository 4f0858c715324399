"""What users ask of a model: draws, its evidence, a comparison with others."""
