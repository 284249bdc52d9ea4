"""Where a photo shows a word, and why two models differ."""
