"""The parts that several tabs are built from."""
