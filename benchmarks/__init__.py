"""`make bench`: each measurement beside its baseline, in one run, written to book/results."""
