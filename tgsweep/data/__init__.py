"""From a file or a generator to a split dataset and its negatives."""
