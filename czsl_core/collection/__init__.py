"""Work on a folder of photos: index it, search it, label it and review its labels."""
