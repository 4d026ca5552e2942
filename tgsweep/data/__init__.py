"""Reading or generating datasets, splitting them and sampling their negatives."""
