"""Finding the things in a photo, and answering for each one."""
