import os

from hypothesis import settings

os.environ.setdefault("MPLBACKEND", "agg")
settings.register_profile("quick", derandomize=True, deadline=None, max_examples=15, database=None)
settings.load_profile("quick")
