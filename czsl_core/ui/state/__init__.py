"""What the server keeps for its visitors."""
