"""All that the package knows of older checkpoint formats. No other code asks which one it has."""
