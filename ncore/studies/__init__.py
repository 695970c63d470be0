"""Paired many-seed studies: `compare` trains, `summarize` and `plot_curves` report."""
