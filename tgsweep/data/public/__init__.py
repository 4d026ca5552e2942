"""Public datasets: their names, downloads and folder layouts."""
