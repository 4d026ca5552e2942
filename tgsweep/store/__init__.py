"""The files of a sweep folder, and the classes that read and write them."""
